"""The lines and tables that describe a comparison."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from harness.api.comparing import left_out_text
from harness.cli.output import print_pairs, print_table, write
from harness.metrics.breakdown import PARTS
from harness.metrics.change import Change
from harness.metrics.definitions import HIGHER, heading, title, unit_of
from harness.metrics.readings import Missing
from harness.results.breakdowns import is_trace, of_operators, pass_title, times_like
from harness.results.compare import Comparison, describe_speed
from harness.results.compare_breakdowns import TOTAL
from harness.results.finetuning import PARTS_OF_PACKS, method_text
from harness.results.gate import Check, Verdict, gated_changes
from harness.results.pairing import Pair, Pairing
from harness.results.query import value_of
from harness.results.record import Result
from harness.results.table import UNKNOWN, cell_of, job_title, named, number, printable, short_commit, text
from harness.results.traffic import from_a_file, traffic_words

Lines = list[tuple[str, str]]
_DEVICE_ROWS = ("peak_memory_bytes", "power_w", "tokens_per_joule", "quantized_gemms")
_TRAINING_ROWS = ("tokens_per_s", "tokens_per_s_per_gpu", *_DEVICE_ROWS)
_ROWS = {
    "inference": ("output_tokens_per_s", "output_tokens_per_s_per_gpu", *_DEVICE_ROWS, "ttft_ms.p50", "tpot_ms.p50"),
    "goodput": (*_TRAINING_ROWS, "goodput"),
    "finetune": (*_TRAINING_ROWS[:2], *PARTS_OF_PACKS, *_DEVICE_ROWS),
}
_NOISE = {
    "between runs": "the intervals come from the spread between the repeats",
    "within runs": "the interval covers step-to-step noise alone; repeats also show what varies between runs",
    "unknown": "unknown: compare groups of repeats to get an interval",
}
_WORK_SHOWN = (
    "train.seq_len", "finetune.example_len", "infer.input_len", "infer.output_len", "infer.concurrency", "infer.rate",
)  # fmt: skip
_GROUPS = ("model", "precision", "hardware")
_WRITERS: dict[str, Callable[[Any], str]] = {
    "system.harness_commit": short_commit,
    "profile.ranks": lambda ranks: named(map(str, ranks), 4) if ranks and type(ranks) is list else text(ranks),
}
_times, _signed_percent, _percent = number("{:.2f}x"), number("{:+.2%}"), number("{:.2%}")


def print_pairing(
    pairing: Pairing, verdicts: Sequence[Verdict | Missing | None], checks: Sequence[Sequence[Check]] = ()
) -> None:
    """A verdict is None where no gate was asked for."""
    judged = zip(pairing.pairs, verdicts, checks or [()] * len(verdicts), strict=True)
    closings = [_closing_lines(pair.comparison, verdict, own) for pair, verdict, own in judged]
    if len(pairing.pairs) == 1:
        _print_comparison(pairing.pairs[0], closings[0])
    else:
        _print_pairs_in_brief(pairing.pairs, closings)
    for name, left_out in (("failed", pairing.failed), ("no partner", pairing.unpartnered)):
        if left_out:
            print_pairs([(name, left_out_text(each)) for each in left_out])


def _ids(runs: Sequence[Result]) -> str:
    return ",".join(run.id for run in runs)


def _print_pairs_in_brief(pairs: Sequence[Pair], closings: Sequence[Lines]) -> None:
    write(f"{len(pairs)} pairs of jobs did the same work. `harness compare A B` gives all the figures of one.\n")
    for (baselines, others, comparison), closing in zip(pairs, closings, strict=True):
        work = (
            (key, others[0].setting(key))
            for key in _WORK_SHOWN
            if not (from_a_file(others[0]) and key == "infer.input_len")
        )
        job = ", ".join(
            [job_title(others[0]), *(f"{key}={value}" for key, value in work if value), *traffic_words(others[0])]
        )
        method = method_text(others[0]) if others[0].setting("finetune.method") == "lora" else None
        write(f"\n{printable(job + f'; {method}' * bool(method))}\n")
        differences = (f"{key} ({a}, {b})" for key, (a, b) in _main_differences(comparison).items())
        lines = [("A", _ids(baselines)), ("B", _ids(others)), ("they differ in", ", ".join(differences))]
        lines += [("speed", _speed_verdict(comparison))]
        ratios = {"ratio": comparison.speed, "goodput": comparison.changes.get("goodput_ratio")}
        lines += [(name, change_text(change)) for name, change in ratios.items() if change]
        print_pairs([line for line in lines if line[1]] + closing)
        _print_breakdowns(comparison)
    write("\n")


def _main_differences(comparison: Comparison) -> dict[str, list[str]]:
    """Where two models or presets differ by name, their fields would only repeat that."""
    renamed = tuple(f"{group}." for group in _GROUPS if f"{group}.name" in comparison.differences)
    return {
        key.removesuffix(".name"): [_WRITERS.get(key, text)(value) for value in values]
        for key, values in comparison.differences.items()
        if key.endswith((".name", "_layers_bf16", ".layers")) or not key.startswith(renamed)
    }


def _closing_lines(comparison: Comparison, verdict: Verdict | Missing | None, checks: Sequence[Check]) -> Lines:
    lines = [("warning", warning) for warning in comparison.warnings]
    if any(check.name not in gated_changes(comparison) for check in checks):  # the speed alone is shown already
        lines += [("check", _check_text(check, check.change)) for check in checks if isinstance(check.change, Change)]
    if isinstance(verdict, Missing):
        return [*lines, ("verdict", f"none: {verdict.reason}")]
    advice = ": it is past the threshold, and more repeats would settle it" * (verdict == Verdict.WITHIN_NOISE)
    basis = ", per GPU" * (_on_unlike_gpu_counts(comparison) and any(each.name.startswith("speed") for each in checks))
    return [*lines, ("verdict", f"{verdict}{basis}{advice}")] if verdict else lines


def _check_text(check: Check, change: Change) -> str:
    allowed = f"may {'fall' if check.better == HIGHER else 'rise'} by {check.threshold * 100:g}%"
    return f"{check.name} {allowed}, and is {change_text(change)}: {check.verdict}"


def change_text(change: Change | None) -> str:
    if change is None:
        return UNKNOWN
    if math.isinf(change.ratio):
        return "up from 0"
    return _times(change.ratio) + (" ({:.3f} to {:.3f})".format(*change.interval) if change.interval else "")


def _mean(runs: Sequence[Result], metric: str) -> float | None:
    values = [value_of(run, metric) for run in runs]
    return fmean(values) if all(isinstance(value, int | float) for value in values) else None


def print_precision_table(comparisons: Sequence[Comparison]) -> None:
    if not comparisons:
        return
    ratios = ["speed", "memory", heading("tokens_per_joule")]
    rows = [["run", "model", "precision", *ratios, "last loss", "largest gap", "flags"]]
    for each in comparisons:
        run, figures = each.other, each.figures
        names = [text(run.id), text(run.setting("model")), text(run.setting("precision"))]
        ratios = [_times(figures[name]) for name in ("speed_ratio", "memory_ratio", "tokens_per_joule_ratio")]
        gaps = [_signed_percent(figures["last_loss_gap"]), _percent(figures["max_loss_gap"])]
        rows.append([*names, *ratios, *gaps, text(run.flags)])
    write("\nAgainst bf16. An emulated run has no ratios: only its loss is that of the format.\n")
    print_table(rows)


def _print_comparison(pair: Pair, closing: Lines) -> None:
    *sides, comparison = pair
    runs, figures = (comparison.baseline, comparison.other), comparison.figures
    rows = [["", "A", "B", "B against A (95% interval)"]]
    rows += [[name, *(text(getattr(run, name)) for run in runs), ""] for name in ("id", "basis", "status", "flags")]
    rows.append(["runs", *(str(len(side)) for side in sides), ""])
    traces = all(map(is_trace, runs))
    for metric in () if traces else _ROWS.get(comparison.baseline.workload, _TRAINING_ROWS):
        values = (cell_of(metric)(_mean(side, metric)) for side in sides)
        rows.append([_row_title(metric), *values, _judged_change(comparison, metric)])
    if trains := comparison.baseline.workload != "inference" and not traces:
        rows.append(["last loss", *(number("{:.4f}")(_last_loss(run)) for run in runs), ""])
    rows += [[text(key), *values, "differs"] for key, values in _main_differences(comparison).items()]
    print_table(rows)
    write("\n")
    verdicts = [("speed", _speed_verdict(comparison)), *([("loss", _loss_verdict(figures))] if trains else [])]
    if speed := comparison.speed:
        verdicts.append(("noise", _NOISE[speed.noise]))
    print_pairs([*verdicts, *closing])
    _print_breakdowns(comparison)


def _print_breakdowns(comparison: Comparison) -> None:
    if not (breakdowns := comparison.breakdowns):
        return
    runs = (comparison.baseline, comparison.other)
    for metric, parts in breakdowns.passes.items():
        whole = parts[TOTAL]
        time, change = times_like(max(whole)), times_like(max(whole), sign="+")
        name = " or ".join(dict.fromkeys(pass_title(run, metric) for run in runs))
        rows = []
        for part, times in parts.items():
            sides = ((time(own), f"{own / all_s:z.1%}") for own, all_s in zip(times, whole, strict=True))
            rows.append([PARTS.get(part, part), *(cell for side in sides for cell in side), change(times.difference_s)])
        head = [f"profiled {name}" + ", CPU operators" * all(map(of_operators, runs)), "A", "share", "B", "share"]
        write("\n")
        print_table([[*head, "B - A"], *rows])
    write("\n")
    causes = ("likely causes", f"harness explain {runs[1].id} {runs[0].id}")
    print_pairs([*(("warning", warning) for warning in breakdowns.warnings), causes])


def _row_title(metric: str) -> str:
    name = f"median {title(metric)}" if metric.endswith(".p50") else title(metric)
    return ", ".join(filter(None, (name, unit_of(metric).symbol)))


def _judged_change(comparison: Comparison, metric: str) -> str:
    if not (ratio := comparison.ratio_of(metric)):
        return ""
    judged = {True: ", better", False: ", worse", None: ""}[comparison.improved(metric)]
    return change_text(comparison.changes.get(ratio)) + judged


def _speed_verdict(comparison: Comparison) -> str:
    figures = comparison.figures
    if isinstance(ratio := figures[comparison.speed_figure], Missing):
        return f"not compared: {ratio.reason}"
    if comparison.other_work:
        return f"no verdict: the runs did different work ({comparison.other_work})"
    same_price = not {"gpus", "hardware.name", "provider"} & comparison.differences.keys()
    verdict = describe_speed(ratio) + (" and cost" if ratio >= 1 and same_price else "")
    if _on_unlike_gpu_counts(comparison):
        first, second = (run.setting("gpus") or "unknown" for run in (comparison.baseline, comparison.other))
        verdict = f"{ratio - 1:+.1%} per GPU, since the GPU counts are {first} and {second}"
    verdict += "; within the runs' noise" if figures["speed_within_noise"] is True else ""
    return verdict + (" (on a CPU)" if "cpu" in comparison.other.flags else "")


def _on_unlike_gpu_counts(comparison: Comparison) -> bool:
    first, second = (run.setting("gpus") for run in (comparison.baseline, comparison.other))
    return comparison.per_gpu and (first != second or first is None)


def _loss_verdict(figures: dict[str, Any]) -> str:
    if isinstance(last := figures["last_loss_gap"], Missing):
        return f"not compared: {last.reason}"
    mean, largest = figures["mean_loss_gap"], figures["max_loss_gap"]
    return f"{last:+.2%} at the last step that both took; the gap averages {mean:.2%} and reaches {largest:.2%}"


def _last_loss(result: Result) -> float | None:
    return (result.metrics.get("losses") or [None])[-1]
