"""Looks for reasons to distrust a run. Each check yields a flag and what it saw."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from harness.config.spec import Spec
from harness.config.support import loops_over_experts
from harness.config.validate_layout import groups_past_nvlink
from harness.measure.report import RankReport, place_of
from harness.measure.stragglers import MAX_STRAGGLE as MAX_STRAGGLE
from harness.measure.stragglers import audit_stragglers
from harness.metrics.stats import drift, effective_count, variation
from harness.results.flags import MAX_VARIATION, MIN_MEASURED_STEPS, Flag

MAX_DRIFT = 0.03
MIN_INDEPENDENT_STEPS = 4  # under it, Student's t is over twice its usual 2
MIN_POWER_WINDOW_S = 5.0
MAX_ENERGY_GAP = 0.10
COUNTER_TICK_S = 0.1
MAX_DATA_WAIT = 0.01
SUSPECT_THROTTLING = {"hardware_slowdown", "software_thermal", "hardware_thermal", "power_brake"}

Findings = Iterator[tuple[Flag, str]]


def audit_config(spec: Spec) -> Findings:
    if spec.device == "cpu":
        yield Flag.CPU, "no GPU was used"
    if spec.precision.emulate:
        yield Flag.EMULATED, f"{spec.precision.name} values were multiplied in fp32"
    elif loops_over_experts(spec):
        yield Flag.EXPERT_LOOP, "torch has no grouped kernel for this format and GPU, so the host waits for each layer"
    if spec.model.proxy:
        yield Flag.PROXY, f"the shape of {spec.model.name} was changed (it has {spec.model.layers} layers here)"
    if spec.model.text_only:
        yield Flag.TEXT_ONLY, "the checkpoint's vision tower is left out"
    if spec.smoke:
        yield Flag.SMOKE, f"changes from {spec.recipe or 'the job asked for'}: {'; '.join(spec.smoke_changes)}"
    if groups := list(groups_past_nvlink(spec)):
        yield Flag.PAST_NVLINK, "; ".join(groups)
    if spec.hardware.name == "unknown":
        yield Flag.UNKNOWN_GPU, f"no hardware file lists {spec.hardware.device_names[0]}"


def audit_run(spec: Spec, metrics: dict[str, Any], window_s: Sequence[float], ranks: Sequence[RankReport]) -> Findings:
    """`window_s` holds the measured step times."""
    if not window_s:
        return
    overflowed = max((rank.readings.get("overflowed_steps", 0) for rank in ranks), default=0)
    yield from audit_window(spec, window_s, metrics["mfu"], metrics["data_wait_s"], overflowed)
    if not ranks:
        yield Flag.PARTIAL, "the ranks were stopped before they reported, so the times are rank 0's"
    yield from audit_stragglers(spec, ranks)
    yield from audit_ranks(metrics | {"window_s": sum(window_s)}, ranks)


def audit_window(
    spec: Spec, window_s: Sequence[float], mfu: float | None, data_wait_s: float | None, overflowed: int
) -> Findings:
    """Of the measured steps, however the workload chose them."""
    yield from audit_timing(spec, window_s)
    if (mfu or 0) > 1:
        yield Flag.ABOVE_PEAK, f"MFU is {mfu:.0%}"
    if (data_wait_s or 0) > MAX_DATA_WAIT * sum(window_s):
        yield Flag.DATA_STALL, f"a rank waited {data_wait_s:.2f} s of {sum(window_s):.2f} s for data"
    if overflowed:
        cost = "ran twice as the experts' buffers overflowed, or rebuilt the CUDA graph after that"
        yield Flag.BUFFER_OVERFLOW, f"{overflowed} measured step(s) {cost}"


def audit_ranks(metrics: dict[str, Any], ranks: Sequence[RankReport]) -> Findings:
    window_s = metrics["window_s"]
    if metrics["energy_j"] is not None and window_s < MIN_POWER_WINDOW_S:
        yield Flag.SHORT_WINDOW, f"power was measured over only {window_s:.1f} s"
    for rank in ranks:
        yield from ((flag, f"{place_of(rank.identity)}: {seen}") for flag, seen in _one_rank(rank, window_s))


def mixed_gpus(ranks: Sequence[RankReport]) -> str | None:
    return dict(audit_kinds(rank.identity for rank in ranks)).get(Flag.MIXED_GPUS)


def audit_kinds(identities: Iterable[Mapping[str, Any]]) -> Findings:
    if len(names := sorted({identity["gpu"] for identity in identities if identity["gpu"]})) > 1:
        yield Flag.MIXED_GPUS, f"the ranks ran on {' and '.join(names)}"


def audit_timing(spec: Spec, window_s: Sequence[float]) -> Findings:
    if spec.train.warmup == 0:
        yield Flag.NO_WARMUP, "the first step is in the measured window"
    if len(window_s) < MIN_MEASURED_STEPS:
        yield Flag.FEW_STEPS, f"{len(window_s)} step(s) were measured"
    if len(window_s) < 2:
        return
    if variation(window_s) > MAX_VARIATION:
        yield Flag.UNSTEADY, f"step times vary by {variation(window_s):.1%}{_why_wide(window_s)}"
    elif abs(drift(window_s)) > MAX_DRIFT:
        yield Flag.UNSTEADY, f"step time drifts by {drift(window_s):+.1%} between the halves of the window"


def _why_wide(window_s: Sequence[float]) -> str:
    """The spread alone does not explain an interval that spans orders of magnitude."""
    count = int(effective_count(window_s))
    if count >= MIN_INDEPENDENT_STEPS or len(window_s) < MIN_MEASURED_STEPS:
        return ""
    return (
        f", in slow and fast stretches: the {len(window_s)} steps count as {count} independent ones, "
        "so the 95% interval is very wide"
    )


def _one_rank(rank: RankReport, window_s: float) -> Findings:
    seen, identity = rank.readings, rank.identity
    if reasons := SUSPECT_THROTTLING.intersection(seen["throttle_reasons"] or ()):
        yield Flag.THROTTLED, ", ".join(sorted(reasons))
    if seen["other_processes"]:
        yield Flag.SHARED_GPU, f"{seen['other_processes']} other process(es) on the GPU"
    counted, sampled = seen["energy_j"], seen["energy_sampled_j"]
    allowed_gap = MAX_ENERGY_GAP + COUNTER_TICK_S / window_s
    if counted and sampled is not None and abs(sampled - counted) > allowed_gap * counted:
        yield Flag.ENERGY_MISMATCH, f"the counter gives {counted:.1f} J and sampled power {sampled:.1f} J"
    limit, default = identity["power_limit_w"], identity["default_power_limit_w"]
    if limit and default and limit < default:
        yield Flag.POWER_LIMITED, f"the limit is {limit:.0f} W and the default {default:.0f} W"
    if seen["compiled_in_window"]:
        yield Flag.RECOMPILED, "torch.compile ran inside the measured window"
