"""Ranks' reports of a GPU job that never ran, and the Result that the harness makes of them."""

import math

from harness.launch.ranks import Ending
from harness.measure.monitor import GPU_READINGS
from harness.measure.report import RankReport, Step
from harness.results.record import Result
from harness.workloads.outcomes.training import TrainingOutcome

HEALTHY = dict.fromkeys(GPU_READINGS, 0) | {
    "energy_j": 9000, "energy_sampled_j": 9100, "energy_method": "counter", "power_w": 600, "setup_s": 1,
    "throttle_reasons": ["power_cap"], "peak_memory_bytes": 5, "peak_reserved_bytes": 6, "compile_s": 28,
    "compiled_in_window": False, "data_wait_s": 0, "quantized_gemms": 0, "quantized_flops_share": 0,
}  # fmt: skip


def finished(job, step_s, by_rank=(), method=(), system=(), **everywhere):
    """`by_rank` maps a rank to what it read or is, where that is not as on the others. A node has 4 ranks."""
    ranks = []
    for rank in range(job.gpus):
        own = {"equal_work_s": [0.05] * 5, "sm_clock_mhz": 1800} | everywhere | dict(by_rank).get(rank, {})
        limits = {"power_limit_w": own.pop("power_limit_w", 700), "default_power_limit_w": 700}
        identity = {"rank": rank, "host": f"n{rank // 4}", "gpu": "a GPU", **limits}
        ranks.append(RankReport(identity, [step_s] * job.train.steps, [], HEALTHY | own, {}))
    loss = math.log(job.model.vocab) + 0.02**2 * job.model.hidden / 2
    steps = [Step(number + 1, step_s, loss, 1.0) for number in range(job.train.steps)]
    result = Result.begin(job.to_dict())
    TrainingOutcome(job, ranks, system=dict(system), method=dict(method), steps=steps).complete(result, Ending())
    assert result.status == "ok", result.error
    return result
