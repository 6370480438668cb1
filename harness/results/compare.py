"""Sets one result against another, and declines where a ratio would mislead."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from harness.metrics.change import Change, change_between_groups, change_between_runs
from harness.metrics.definitions import HIGHER, metric_of
from harness.metrics.readings import Missing, Readings
from harness.results.breakdowns import is_trace
from harness.results.compare_breakdowns import Breakdowns, compare_breakdowns
from harness.results.finetuning import FINETUNE, without_idle
from harness.results.flags import Flag
from harness.results.query import flat_config, value_of
from harness.results.record import REHEARSED, Result
from harness.results.work import other_work, unknown_settings, why_not_repeats, work_of

FINISHED = ("ok", "interrupted")  # the statuses that leave figures to compare
_RATIOS = {
    "speed_ratio": "tokens_per_s",
    "speed_per_gpu_ratio": "tokens_per_s_per_gpu",
    "memory_ratio": "peak_memory_bytes",
    "power_ratio": "power_w",
    "tokens_per_joule_ratio": "tokens_per_joule",
}
_INFERENCE_RATIOS = _RATIOS | {
    "speed_ratio": "output_tokens_per_s",
    "speed_per_gpu_ratio": "output_tokens_per_s_per_gpu",
    "ttft_ratio": "ttft_ms.p50",
    "tpot_ratio": "tpot_ms.p50",
}
_OWN_RATIOS = {
    "inference": _INFERENCE_RATIOS,
    "goodput": _RATIOS | {"goodput_ratio": "goodput"},
    FINETUNE: _RATIOS | {"real_speed_ratio": "real_tokens_per_s", "trained_speed_ratio": "trained_tokens_per_s"},
}
_FOLLOW_THE_STEP_TIME = (
    "tokens_per_s",
    "real_tokens_per_s",
    "trained_tokens_per_s",
    "step_time_s",
    "mfu",
    "model_tflops_per_gpu",
)
_LOSS_GAPS = ("last_loss_gap", "mean_loss_gap", "max_loss_gap")
# Settings that decide the weights, the data or the update. Runs that differ in one have different losses anyway.
_DECIDE_LOSSES = (
    "model.", "seed", "device", "data.text_key", "train.seq_len", "train.global_batch", "train.routing", "train.lr",
    "train.weight_decay", "train.clip_norm", "finetune.",
)  # fmt: skip
_DOUBTFUL = (
    Flag.UNSTEADY, Flag.THROTTLED, Flag.SHARED_GPU, Flag.POWER_LIMITED, Flag.STRAGGLER, Flag.PARTIAL, Flag.ABOVE_PEAK,
    Flag.NO_WARMUP, Flag.RECOMPILED, Flag.SHORT_OUTPUT, Flag.FAILED_REQUESTS, Flag.CLIENT_LIMITED, Flag.PREFIX_CACHE,
    Flag.PRECISION_UNSPECIFIED,
)  # fmt: skip
_SOFTWARE = ("driver", "cuda", "nccl", "cudnn", "container", "harness_commit", "harness_dirty")


@dataclass(frozen=True)
class Comparison:
    baseline: Result
    other: Result
    figures: Readings  # each is of `other` against `baseline`
    differences: dict[str, list[Any]]  # setting: [baseline's, other's]
    changes: dict[str, Change] = field(default_factory=dict)  # the ratios among the figures, with their intervals
    warnings: list[str] = field(default_factory=list)
    other_work: str | None = None  # a setting that makes their work differ; there is then no verdict
    unknown: dict[str, list[str]] = field(default_factory=dict)  # the settings that `a` and `b` do not state
    breakdowns: Breakdowns | None = None  # if both sides were profiled

    @property
    def per_gpu(self) -> bool:
        """Whether speed is judged per GPU. The totals stand in only where nothing shows that the counts differ."""
        return "speed_per_gpu_ratio" in self.changes or None not in self.differences.get("gpus", [None])

    @property
    def speed_figure(self) -> str:
        return "speed_per_gpu_ratio" if self.per_gpu else "speed_ratio"

    @property
    def speed(self) -> Change | None:
        """The change that a verdict rests on."""
        return self.changes.get(self.speed_figure)

    def ratio_of(self, metric: str) -> str | None:
        """The figure that sets this metric's values against each other."""
        return next((name for name, key in _ratios(self.baseline).items() if key == metric), None)

    def improved(self, metric: str) -> bool | None:
        """Whether `other` is better. None within the noise, without an interval, and for other work."""
        change = self.changes.get(self.ratio_of(metric) or "")
        if self.other_work or not change or not change.interval or change.interval[0] <= 1 <= change.interval[1]:
            return None
        return (change.ratio > 1) == (metric_of(metric).better == HIGHER)


def compare(baseline: Result, other: Result) -> Comparison:
    return compare_groups([baseline], [other])


def compare_groups(baselines: Sequence[Result], others: Sequence[Result]) -> Comparison:
    """Each side holds repeats of one job, and its first stands for its settings and losses. `pair_up` sorts others."""
    baseline, other = baselines[0], others[0]
    differences, apart = _differences(baseline, other), other_work(work_of(baseline), work_of(other))
    unranked = why_no_ratios(baselines, others)
    found = {name: unranked or change_of(baselines, others, metric) for name, metric in _ratios(baseline).items()}
    changes = {name: change for name, change in found.items() if isinstance(change, Change)}
    figures: Readings = found | {name: change.ratio for name, change in changes.items()}
    unknown = {"a": unknown_settings(baseline), "b": unknown_settings(other)}
    warnings = list(_warnings(baselines, others, apart))
    breakdowns = compare_breakdowns(baselines, others)
    comparison = Comparison(baseline, other, figures, differences, changes, warnings, apart, unknown, breakdowns)
    interval = comparison.speed.interval if comparison.speed else None
    noisy = interval[0] <= 1 <= interval[1] if interval else Missing("a run has no 95% interval")
    figures |= {"speed_within_noise": unranked or noisy} | _loss_gaps(baseline, other, differences)
    return comparison


def loss_gaps(baseline: Result, other: Result) -> Readings:
    """Those figures of a comparison alone, which is much quicker."""
    return _loss_gaps(baseline, other, _differences(baseline, other))


def speed_metric(result: Result) -> str:
    return _ratios(result)["speed_ratio"]


def _ratios(result: Result) -> dict[str, str]:
    return _OWN_RATIOS.get(result.workload, _RATIOS)


def against_bf16(results: Sequence[Result]) -> list[Comparison]:
    """Each run of a sweep against the bf16 run that differs from it in precision alone."""

    def all_but_precision(result: Result) -> str:
        return json.dumps(result.config | {"precision": None}, sort_keys=True)

    finished = [result for result in results if result.status == "ok"]
    baselines = {all_but_precision(run): run for run in reversed(finished) if run.setting("precision") == "bf16"}
    others = [run for run in finished if run.setting("precision") != "bf16" and all_but_precision(run) in baselines]
    return [compare(baselines[all_but_precision(run)], run) for run in others]


def describe_speed(ratio: float) -> str:
    """A slower run is never shown as a fraction of a gain."""
    if ratio < 1:
        return f"{1 / ratio:.3g}x slower ({ratio - 1:+.1%} throughput)"
    return f"{ratio:.3g}x throughput, {1 - 1 / ratio:.0%} less time"


def why_no_ratios(baselines: Sequence[Result], others: Sequence[Result]) -> Missing | None:
    reasons = [_why_unranked(run, others[0]) for run in baselines]
    reasons += [_why_unranked(baselines[0], run) for run in others]
    return next(filter(None, (*reasons, _why_mixed("A", baselines), _why_mixed("B", others))), None)


def _why_unranked(baseline: Result, other: Result) -> Missing | None:
    if speed_metric(baseline) != speed_metric(other):
        return Missing("one run trained and the other served")
    for result in (baseline, other):
        if result.basis == REHEARSED:
            return Missing(f"{result.id} is a rehearsal, in which no kernel ran")
        if result.status not in FINISHED:
            return Missing(f"{result.id} ended as {result.status}")
        if is_trace(result):
            return Missing(f"{result.id} is a trace, which has no throughput")
        if Flag.EMULATED in result.flags:
            return Missing(f"{result.setting('precision')} was emulated")
    if (Flag.CPU in baseline.flags) != (Flag.CPU in other.flags):
        return Missing("one run was on a CPU")
    if (Flag.SMOKE in baseline.flags) != (Flag.SMOKE in other.flags):
        return Missing("one run was a smoke test")
    if "published" in (baseline.basis, other.basis) and Flag.PROXY in (*baseline.flags, *other.flags):
        return Missing("a proxy is not the published model")
    return None


def _why_mixed(side: str, runs: Sequence[Result]) -> Missing | None:
    apart = next(filter(None, (why_not_repeats(runs[0], run) for run in runs[1:])), None)
    return Missing(f"the runs of {side} are not repeats of one job: they differ in {apart}") if apart else None


def change_of(baselines: Sequence[Result], others: Sequence[Result], metric: str) -> Change | Missing:
    for result in (*baselines, *others):
        if not isinstance(value := value_of(result, metric), int | float) or value <= 0:
            return Missing(result.missing.get(metric.partition(".")[0], f"{result.id} has no {metric}"))
    change = change_between_groups(*([value_of(run, metric) for run in side] for side in (baselines, others)))
    intervals = [run.metrics.get("tokens_per_s_ci95") for run in (*baselines, *others) if run.basis != "published"]
    if change.interval is None and metric.startswith(_FOLLOW_THE_STEP_TIME) and intervals and all(intervals):
        return change_between_runs(change.ratio, [interval for interval in intervals if interval])
    return change


def _warnings(baselines: Sequence[Result], others: Sequence[Result], apart: str | None) -> Iterator[str]:
    if apart:
        yield f"the runs do different work, and are not comparable token for token: they differ in {apart}"
    if shared := {run.id for run in baselines} & {run.id for run in others}:
        yield f"{min(shared)} is on both sides, which hides a difference"
    for side, runs in (("A", baselines), ("B", others)):
        if mixed := _why_mixed(side, runs):
            yield mixed.reason
        elif software := {key for run in runs[1:] for key in _differences(runs[0], run) if key.startswith("system.")}:
            yield f"the repeats of {side} differ in {min(software)}"
        if doubts := sorted({flag for run in runs for flag in run.flags if flag in _DOUBTFUL}):
            yield f"{side} is flagged {', '.join(doubts)}"
        if is_trace(runs[0]):  # the breakdowns have their own warnings
            continue
        if runs[0].basis not in ("measured", REHEARSED):
            yield f"{side} is {runs[0].basis}: the settings that it does not state are unknown, and may differ too"
        if unknown := unknown_settings(runs[0]):
            yield f"unknown for {side}: {', '.join(unknown)}"


def _loss_gaps(baseline: Result, other: Result, differences: dict[str, list[Any]]) -> Readings:
    """As shares of the baseline's loss, over the steps that both took."""
    causes = [key for key in differences if key.startswith(_DECIDE_LOSSES) and ".bench_" not in key]
    if FINETUNE in (baseline.workload, other.workload):
        causes = ["workload"] * (baseline.workload != other.workload) + causes
        causes += ["parallel.cp, which changes the packs"] * ("parallel.cp" in differences)
    if (texts := [run.setting("data.path") for run in (baseline, other)]) != [None, None]:
        hashes = {run.method.get("data_sha256") for run in (baseline, other)}
        causes += ["the text's tokens"] if None in texts or len(hashes) > 1 else []
    if baseline.method.get("starting_weights") != other.method.get("starting_weights"):
        causes.append("their starting weights")
    pairs = list(zip(baseline.metrics.get("losses") or (), other.metrics.get("losses") or (), strict=False))
    if causes:
        return dict.fromkeys(_LOSS_GAPS, Missing(f"the runs differ in {causes[0]}"))
    if not pairs or not all(a and b is not None for a, b in pairs):
        return dict.fromkeys(_LOSS_GAPS, Missing("a run has no losses, or one that is not finite"))
    gaps = [b / a - 1 for a, b in pairs]
    return dict(zip(_LOSS_GAPS, (gaps[-1], fmean(map(abs, gaps)), max(map(abs, gaps))), strict=True))


def _circumstances(result: Result) -> dict[str, Any]:
    system = result.system
    software = {name: system.get(name) for name in _SOFTWARE} | (system.get("libraries") or {})
    software |= system.get("environment") or {}
    software |= {name: system[name] for name in ("framework", "framework_version") if name in system}
    settings = without_idle(flat_config(result.config), result)
    return settings | {f"system.{name}": value for name, value in software.items()}


def _differences(baseline: Result, other: Result) -> dict[str, list[Any]]:
    first, second = _circumstances(baseline), _circumstances(other)
    pairs = {key: [first.get(key), second.get(key)] for key in first | second if first.get(key) != second.get(key)}
    partly_known = [side for side, run in enumerate((baseline, other)) if run.basis not in ("measured", REHEARSED)]
    return {
        key: pair
        for key, pair in pairs.items()
        if all(pair[side] is not None for side in partly_known) and not (key.startswith("budget.") and None in pair)
    }
