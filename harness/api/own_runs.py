"""What `harness plan --calibrate` takes from the store."""

import contextlib
from collections.abc import Iterator, Sequence

from harness.config.spec import Spec, from_dict
from harness.estimate.calibrate import MeasuredRun
from harness.estimate.expected_packs import as_it_ran
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.store import Store

FAILURE_COSTS = ("save_cost_s", "recovery_cost_s")
_UNFIT = {
    Flag.CPU, Flag.EMULATED, Flag.SMOKE, Flag.MIXED_GPUS, Flag.ABOVE_PEAK, Flag.UNSTEADY, Flag.NO_WARMUP,
    Flag.RECOMPILED, Flag.PARTIAL, Flag.SHARED_GPU, Flag.DATA_STALL,
}  # fmt: skip


def measured_runs(store: Store) -> list[Result]:
    """Finished runs whose timing speaks for a GPU, the newest last."""
    measured = (run for run in store.list().results if (run.basis, run.status) == ("measured", "ok"))
    return sorted((run for run in measured if not _UNFIT.intersection(run.flags)), key=lambda run: run.started_at)


def step_times(runs: Sequence[Result]) -> Iterator[MeasuredRun]:
    for run in runs:
        if run.workload in ("pretrain", "finetune") and (step_s := _positive(run, "step_time_s")):
            with contextlib.suppress(TypeError, AttributeError):  # a damaged config
                yield MeasuredRun(run.id, _job_of(run), step_s)


def _job_of(run: Result) -> Spec:
    spec = from_dict(Spec, run.config)
    flops, efficiency = _positive(run, "flops_per_token"), _positive(run, "packing_efficiency")
    return as_it_ran(spec, flops / efficiency) if spec.fine_tunes and spec.data.path and flops and efficiency else spec


def failure_costs(spec: Spec, runs: Sequence[Result]) -> dict[str, tuple[float, str]]:
    """Each cost, and the newest goodput run that measured it. Another model's checkpoint has another size."""
    if spec.fine_tunes:  # goodput runs pretrain
        return {}
    same = {"model": spec.model.name, "model.layers": spec.model.layers, "hardware": spec.hardware.name}
    alike = [run for run in runs if all(run.setting(key) == value for key, value in same.items())]
    return {name: (seconds, run.id) for run in alike for name in FAILURE_COSTS if (seconds := _positive(run, name))}


def _positive(run: Result, name: str) -> float | None:
    value = run.metrics.get(name)
    return value if isinstance(value, int | float) and value > 0 else None
