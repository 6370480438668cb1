"""Says whether a run passes: against the published figure for its work, or any other reference.

It reads only what a brief listing keeps. Only a GPU run that was measured or imported, and did the reference's work,
can pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from harness.config.published import UNSPECIFIED_FP8
from harness.config.workloads import BENCH
from harness.results.breakdowns import is_trace
from harness.results.fabric import MARKED_ALL_REDUCE, fabric_marks, why_unmarked
from harness.results.finetuning import FINETUNE, unstated_method
from harness.results.flags import MIN_MEASURED_STEPS, Flag
from harness.results.matching import Match, published_match, section_of, why_unlike_published
from harness.results.record import Result

PASS_SHARE = 0.95  # NVIDIA's bar for accepting a cluster
RATE = "tokens_per_s_per_gpu"
BY_RATE = ("pretrain", FINETUNE)  # the workloads that have a published rate, which carries over to other GPU counts
JUDGED = dict.fromkeys(BY_RATE, RATE) | {
    "inference": "output_tokens_per_s_per_gpu",
    "goodput": "goodput",
    BENCH: MARKED_ALL_REDUCE,
}
_LONG_EXAMPLE_LEN = 1024  # from here, attention is about 1% or more of a published model's FLOPs
_NOT_A_GPU_FIGURE = {
    Flag.CPU: "it ran on a CPU",
    Flag.SMOKE: "it is a smoke run",
    Flag.EMULATED: "its number format was emulated",
}
_SPOILED = {
    Flag.MIXED_GPUS: "its GPUs are of several kinds",
    Flag.ABOVE_PEAK: "its rate is past the GPU's peak",
    Flag.FIGURES_DIFFER: "the file's own figures contradict the settings that it was imported with",
}
_BROKEN = (Flag.BAD_ARITHMETIC, Flag.SKIPPED_STEPS, Flag.FAILED_REQUESTS)
_SLOWS_A_RUN = (  # the likeliest cause first
    Flag.BELOW_MARK, Flag.STRAGGLER, Flag.THROTTLED, Flag.POWER_LIMITED, Flag.SHARED_GPU, Flag.LOCAL_LAYERS,
    Flag.PLAIN_SCAN, Flag.PLAIN_DELTA_RULE, Flag.EXPERT_LOOP, Flag.PAST_NVLINK, Flag.BUFFER_OVERFLOW, Flag.DATA_STALL,
    Flag.RECOMPILED, Flag.NO_WARMUP, Flag.UNSTEADY, Flag.CLIENT_LIMITED, Flag.OVERLOADED, Flag.ROUNDED,
)  # fmt: skip
_SCALINGS = {"bf16": "none", "fp8cs": "current", "fp8row": "row", "fp8mx": "mx", "nvfp4": "nvfp4"}  # those published
STATES_THE_WORK = ("model", "precision", "hardware", "train.seq_len")


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    NO_REFERENCE = "no_reference"
    NOT_COMPARABLE = "not_comparable"
    NOT_RUN = "not_run"


@dataclass(frozen=True)
class Reference:
    metric: str
    value: float
    title: str
    source: str
    departures: tuple[str, ...] = ()  # how the run differs from the job behind the figure
    minimum: float | None = None  # where the source has its own bar, in place of PASS_SHARE

    @property
    def bar(self) -> float:
        return self.minimum or PASS_SHARE * self.value


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    why: str | None = None  # for any verdict but a pass: the reason, or the first thing to look at
    reference: Reference | None = None
    measured: float | None = None
    metric: str | None = None  # of `measured`

    @property
    def share(self) -> float | None:
        return self.measured / self.reference.value if self.measured is not None and self.reference else None

    @property
    def shown_share(self) -> float | None:
        """Rounded for people. A fail must not read as 95.0%."""
        if (share := self.share) is None:
            return None
        return min(round(share, 3), PASS_SHARE - 0.001) if share < PASS_SHARE else round(share, 3)


Judge = Callable[[Result], Judgement]


def verdict_of(result: Result) -> str | None:
    """Against the published figures. A published row is a reference, and has no verdict."""
    return None if result.basis == "published" else judge(result).verdict.value


def judge(result: Result) -> Judgement:
    if settled := without_figures(result):
        return settled
    if result.workload == BENCH:
        return _against_marks(result)
    if result.workload not in BY_RATE:
        return unreferenced(result, "only pretraining, fine-tuning and the fabric have published figures to pass")
    if why := why_other_work(result):
        return Judgement(Verdict.NOT_COMPARABLE, why)
    if not (match := published_match(result.config)):
        if unlike := why_unlike_published(result.config):
            return unreferenced(result, f"no figure is published for these adapters: {unlike}")
        method = "method, " * (result.workload == FINETUNE)
        return unreferenced(result, f"no figure is published for this {method}model, precision, system and length")
    return against(result, _published_reference(result, match))


def without_figures(result: Result) -> Judgement | None:
    """The verdict that no reference could change, if there is one."""
    if result.basis not in ("measured", "imported"):
        return Judgement(Verdict.NOT_COMPARABLE, f"it is {result.basis}, not measured")
    if result.status == "interrupted" or (result.status == "ok" and Flag.PARTIAL in result.flags):
        return Judgement(
            Verdict.NOT_RUN, result.error or result.findings.get(Flag.PARTIAL) or "it did not run to its end"
        )
    if result.status != "ok":
        return Judgement(Verdict.FAIL, result.error or result.status)
    if broken := next((flag for flag in _BROKEN if flag in result.flags), None):
        return Judgement(Verdict.FAIL, _finding(result, broken))
    if is_trace(result):
        return Judgement(Verdict.NOT_COMPARABLE, "a trace has no throughput")
    if why := why_not_a_gpu_figure(result):
        return Judgement(Verdict.NOT_COMPARABLE, why)
    if result.workload == BENCH and Flag.STRAGGLER in result.flags:
        return Judgement(Verdict.FAIL, _finding(result, Flag.STRAGGLER))
    return None


def why_not_a_gpu_figure(result: Result) -> str | None:
    flags = [Flag.CPU] if section_of(result.config, "hardware").get("name") == "cpu" else result.flags
    return next((why for flag, why in _NOT_A_GPU_FIGURE.items() if flag in flags), None) or why_spoiled(result)


def why_spoiled(result: Result) -> str | None:
    """Why a run that was meant to be judged cannot be. Each line of an imported log may stand for many steps."""
    if Flag.FEW_STEPS in result.flags:
        window_s, step_s = (figure(result.metrics.get(key)) for key in ("window_s", "step_time_s"))
        if not (window_s and step_s) or window_s / step_s < MIN_MEASURED_STEPS - 0.5:
            return f"under {MIN_MEASURED_STEPS} steps were measured"
    return next((why for flag, why in _SPOILED.items() if flag in result.flags), None)


def why_other_work(result: Result) -> str | None:
    """Why a training job is not the one that its names stand for in the published tables."""
    config = result.config
    precision, stated_source = section_of(config, "precision"), section_of(config, "model").get("source")
    if Flag.PROXY in result.flags:
        return "its model is a proxy, with a changed shape"
    unknown = [key for key in STATES_THE_WORK if not result.setting(key) and not (stated_source and key == "model")]
    if unknown := unknown + unstated_method(result):
        return f"it does not state {', '.join(unknown)}: import it again with them"
    if precision.get("name") == UNSPECIFIED_FP8 or Flag.PRECISION_UNSPECIFIED in result.flags:
        return "it does not say which FP8 recipe ran: import it again with precision=fp8cs, fp8mx or another"
    if not published_match(config):
        return None
    if precision.get("scaling") not in (None, _SCALINGS.get(precision["name"])):
        return f"precision.scaling={precision['scaling']} is not that of {precision['name']}"
    if section_of(config, "model").get("experts") and section_of(config, "train").get("routing") == "learned":
        return "the published figures have train.routing=balanced, and this run's routing was learned"
    if section_of(config, "megatron").get("moe_expert_capacity_factor") is not None:
        return "megatron.moe_expert_capacity_factor drops tokens, and the published run dropped none"
    if (optimizer := section_of(config, "megatron").get("optimizer")) not in (None, "adam", "muon", "dist_muon"):
        return f"megatron.optimizer={optimizer} does other work than the published run's optimizer"
    return None


def unlike_examples(result: Result) -> str | None:
    """No source of a matched figure gives its lengths. NVIDIA's benchmark has SQuAD, whose examples are short."""
    if result.workload != FINETUNE:
        return None
    if (length := figure(result.metrics.get("example_len_mean"))) is None:
        return "the lengths of its examples are unknown, and long ones cost more attention"
    if length < _LONG_EXAMPLE_LEN:
        return None
    return f"examples: a mean of {length:,.0f} tokens here, perhaps far fewer there, and long ones cost more attention"


def against(result: Result, reference: Reference, measured: float | None = None) -> Judgement:
    """For a run that is known to be comparable."""
    if (rate := figure(result.metrics.get(reference.metric) if measured is None else measured)) is None:
        why = result.missing.get(reference.metric) or "it is unknown"
        return Judgement(Verdict.NOT_COMPARABLE, f"{reference.metric}: {why}")
    enough = rate >= reference.minimum if reference.minimum else rate / reference.value >= PASS_SHARE
    cause = None if enough else next((_finding(result, flag) for flag in _SLOWS_A_RUN if flag in result.flags), None)
    return Judgement(Verdict.PASS if enough else Verdict.FAIL, cause, reference, rate, reference.metric)


def unreferenced(result: Result, why: str) -> Judgement:
    """The run's own figure is still worth showing."""
    metric = JUDGED.get(result.workload, "")
    measured = figure(result.metrics.get(metric))
    return Judgement(Verdict.NO_REFERENCE, why, None, measured, None if measured is None else metric)


def figure(value: Any) -> float | None:
    """A stored file may have been edited."""
    return value if type(value) in (int, float) and 0 <= value < 1e300 else None


def _published_reference(result: Result, match: Match) -> Reference:
    row, train = match.row, section_of(result.config, "train")
    sizes = {
        "gpus": (result.config.get("gpus"), row["gpus"]),
        "train.global_batch": (train.get("global_batch"), row["gbs"]),
    }
    departures = [
        match.layout,
        unlike_examples(result),
        *(f"{key}: {ours} here, {its} there" for key, (ours, its) in sizes.items() if ours and str(ours) != its),
        row["notes"] and f"of the published figure: {row['notes']}",
    ]
    return Reference(RATE, match.tokens_per_s_per_gpu, match.title, row["source"], tuple(filter(None, departures)))


def _against_marks(result: Result) -> Judgement:
    """The worst mark that fails speaks for the run, or else the all-reduce. Host copies alone cannot pass a fabric."""
    marks, unmarked = fabric_marks(result), why_unmarked(result)
    failed = [mark for mark in marks if mark.failed]
    if not failed and (unmarked or not marks):
        return unreferenced(result, unmarked)
    mark = min(failed, key=lambda mark: mark.measured / mark.minimum, default=marks[0])
    title = f"{mark.scope}, at least {mark.minimum:,g} GB/s"
    return against(result, Reference(mark.metric, mark.expected, title, mark.source, (), mark.minimum), mark.measured)


def _finding(result: Result, flag: Flag) -> str | None:
    return f"{flag}: {result.findings.get(flag) or flag.advice}" if flag in result.flags else None
