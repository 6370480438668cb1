"""The lines that say where a profiled step went."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from harness.metrics.breakdown import PARTS
from harness.metrics.definitions import title
from harness.results.breakdowns import (
    PREFILL,
    STEP,
    Parts,
    most_unusual,
    notes_of,
    of_operators,
    parts_of,
    pass_title,
    phase_title,
    ranks_of,
    shares_text,
    times_like,
    was_profiled,
)
from harness.results.kernel_names import short_name
from harness.results.matching import section_of
from harness.results.record import Result
from harness.results.table import named, text

Lines = Iterator[tuple[str, str]]
MAX_RANKS, _MAX_FILES, _MAX_KERNELS, _MAX_EXAMPLES = 16, 4, 10, 3
_FILES = {"files": "trace", "memory_files": "memory snapshot"}


def profile_lines(result: Result) -> Lines:
    """For a result whose shape was checked. A run that was not profiled has none."""
    profile = section_of(result.method, "profile")
    parts, prefill = parts_of(result), parts_of(result, PREFILL)
    if parts or prefill:
        yield "profile", _scope(result, profile)
        yield from (("take care", note) for note in notes_of(result))
    if prefill:
        yield from _part_lines(pass_title(result, PREFILL), prefill)
    if parts:
        yield from _step_lines(result, parts, profile)
    elif STEP in result.missing and (was_profiled(result) or result.setting("profile.steps")):
        yield title(STEP), f"unknown: {result.missing[STEP]}"
    elif not any(map(profile.get, _FILES)):
        return
    for key, name in _FILES.items():
        if files := profile.get(key):
            yield name, named(files, _MAX_FILES) + ", in the run's folder" * (result.basis == "measured")
    yield "likely causes", f"harness explain {result.id}"


def _scope(result: Result, profile: Mapping[str, Any]) -> str:
    ranks = ranks_of(result)
    scope = [_counted(profile["steps"], "step")] if profile.get("steps") else []
    scope += [f"the mean of {len(ranks):,} ranks"] if len(ranks) > 1 else [rank.name for rank in ranks]
    source = "a CPU's operators, not a GPU's kernels" if of_operators(result) else "the GPU's kernels"
    return ", ".join([f"of {source}", *scope])


def _step_lines(result: Result, parts: Parts, profile: Mapping[str, Any]) -> Lines:
    ranks, step_s = ranks_of(result), sum(parts.values())
    yield from _part_lines(pass_title(result), parts)
    if len(ranks) > 1:
        shown, time = most_unusual(ranks, MAX_RANKS), times_like(step_s)
        yield from ((rank.name, f"{time(sum(rank.parts.values()))}: {shares_text(rank.parts)}") for rank in shown)
        if left_out := len(ranks) - len(shown):
            yield "other ranks", f"{left_out:,}, all nearer to the median rank. --json has them"
    yield from _figure_lines(result, step_s, profile)
    yield from _kernel_lines(result, step_s)


def _part_lines(name: str, parts: Parts) -> Lines:
    whole = sum(parts.values())
    time = times_like(whole)
    yield f"profiled {name}", time(whole)
    for part, seconds in parts.items():
        yield f"  {PARTS[part]}", f"{time(seconds):>{len(time(whole))}} {seconds / whole:z7.1%}"


def _figure_lines(result: Result, step_s: float, profile: Mapping[str, Any]) -> Lines:
    step = pass_title(result)
    counted_from = ", from the model's FLOP count" if profile.get("gemm_flops") == "model" else ""
    writers: dict[str, Callable[[Any], str]] = {
        "step_phases_s": lambda phases: ", ".join(
            f"{phase_title(phase)} {_of_step(seconds, step_s)}" for phase, seconds in phases.items()
        ),
        "communication_hidden_share": lambda share: f"{share:z.1%} of its time",
        "host_wait_s": lambda seconds: f"{_of_step(seconds, step_s)}, counted in idle",
        "launches_per_step": lambda launches: f"{launches:,.0f} a {step}",
        "gemm_tflops": lambda rate: f"{rate:,.4g} TFLOP/s{counted_from}",
        "profiling_slowdown": lambda share: f"{share:+z.1%} against a measured {step}",
    }
    for metric, write in writers.items():
        if (value := result.metrics.get(metric)) not in (None, {}):
            yield title(metric), write(value)
        elif metric in result.missing:
            yield title(metric), f"unknown: {result.missing[metric]}"


def _kernel_lines(result: Result, step_s: float) -> Lines:
    noun, metrics = "operators" if of_operators(result) else "kernels", result.metrics
    if heaviest := metrics.get("heaviest_kernels"):
        yield f"heaviest {noun}", f"time, share and count in a {pass_title(result)}; they may overlap"
        yield from _kernel_table(heaviest[:_MAX_KERNELS], step_s)
    if fallbacks := metrics.get("fallback_kernels"):
        for why in dict.fromkeys(text(kernel.get("why")) for kernel in fallbacks[:_MAX_KERNELS]):
            yield "fallback", why
            alike = [kernel for kernel in fallbacks if text(kernel.get("why")) == why]
            yield from _kernel_table(alike[:_MAX_EXAMPLES], step_s)
    if seconds := metrics.get("unclassified_s"):
        yield f"unclassified {noun}", f"{_of_step(seconds, step_s)}, counted in {PARTS['other_compute']}"
        yield from _kernel_table((metrics.get("unclassified_kernels") or [])[:_MAX_EXAMPLES], step_s)


def _kernel_table(kernels: list[dict[str, Any]], step_s: float) -> Lines:
    time = times_like(step_s)
    launches = [f"{round(kernel['launches'], 1):,g}" for kernel in kernels]
    for kernel, count in zip(kernels, launches, strict=True):
        figures = f"{time(kernel['time_s']):>{len(time(step_s))}} {kernel['time_s'] / step_s:7.1%}"
        name = f"{count:>{max(map(len, launches))}} x {short_name(kernel['name'])}"
        yield f"  {PARTS.get(kernel['part'], kernel['part'][:20])}", f"{figures}  {name}"


def _of_step(seconds: float, step_s: float) -> str:
    return f"{times_like(step_s)(seconds)} ({seconds / step_s:z.1%})"


def _counted(count: float, noun: str) -> str:
    return f"{count:,g} {noun}{'s' * (count != 1)}"
