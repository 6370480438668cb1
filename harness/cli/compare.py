"""`harness compare`."""

import argparse
import contextlib
import os.path
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from harness.cli.arguments import RUN_HELP, add_store_arguments, counted, find_run, store_and_words, stored_runs
from harness.cli.output import note, print_json, print_pairs, print_table, write
from harness.config.errors import InputError
from harness.estimate.capacity import GIB
from harness.metrics.change import Change
from harness.metrics.readings import Missing, split_missing
from harness.results.compare import Comparison, compare_groups, describe_speed
from harness.results.flags import Flag
from harness.results.query import is_filter, select, value_of, why_none_match
from harness.results.record import Result
from harness.results.store import Store
from harness.results.table import UNKNOWN, number, text

EXIT_REGRESSION = 3
_METRIC_ROWS = {
    "tokens/s": ("tokens_per_s", number("{:,.0f}"), "speed_ratio"),
    "tokens/s per GPU": ("tokens_per_s_per_gpu", number("{:,.0f}"), "speed_per_gpu_ratio"),
    "peak memory, GiB": ("peak_memory_bytes", number("{:.2f}", GIB), "memory_ratio"),
    "power per GPU, W": ("power_w", number("{:.0f}"), "power_ratio"),
    "tokens/J": ("tokens_per_joule", number("{:,.2f}"), "tokens_per_joule_ratio"),
    "quantized products": ("quantized_gemms", number("{:,.0f}"), None),
}
_INFERENCE_ROWS = {
    "tokens/s": ("output_tokens_per_s", number("{:,.0f}"), "speed_ratio"),
    "tokens/s per GPU": ("output_tokens_per_s_per_gpu", number("{:,.0f}"), "speed_per_gpu_ratio"),
    "median TTFT, ms": ("ttft_ms.p50", number("{:,.1f}"), "ttft_ratio"),
    "median TPOT, ms": ("tpot_ms.p50", number("{:,.2f}"), "tpot_ratio"),
}
_GOODPUT_ROWS = {"goodput": ("goodput", number("{:.1%}"), "goodput_ratio")}
_NOISE = {
    "between runs": "the intervals come from the spread between the repeats",
    "within runs": "the interval covers step-to-step noise alone; repeats also show what varies between runs",
    "unknown": "unknown: compare groups of repeats to get an interval",
}
_GROUPS = ("model", "precision", "hardware")
_times, _signed_percent, _percent = number("{:.2f}x"), number("{:+.2%}"), number("{:.2%}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groups = "a published row's id; repeats as RUN,RUN,RUN; or a filter such as label=nightly"
    add_store_arguments(parser, "RUN", f"the baseline A, then B. Each is {RUN_HELP};\n{groups}")
    parser.add_argument(
        "--fail-below", metavar="PERCENT", help="exit 3 if B is this much slower per GPU, beyond the noise"
    )


def execute(arguments: argparse.Namespace) -> int:
    threshold = None if arguments.fail_below is None else _share(arguments.fail_below)
    store, words = store_and_words(arguments)
    sides = [_group(store, word) for word in counted(words, 2)]
    comparison = compare_groups(*sides)
    regressed = None if threshold is None else _gated_change(comparison).is_regression(threshold)
    if arguments.json:
        figures, missing = split_missing(comparison.figures)
        document = {"metrics": figures, "missing": missing, "differences": comparison.differences}
        document |= {"changes": {name: vars(change) for name, change in comparison.changes.items()}}
        ids = {f"{name}_ids": [run.id for run in side] for name, side in zip("ab", sides, strict=True)}
        runs = {"a": comparison.baseline.to_dict(), "b": comparison.other.to_dict()}
        print_json({**document, "warnings": comparison.warnings, "regression": regressed, **ids, **runs})
    else:
        _print_comparison(comparison, sides)
    if regressed:
        note(f"regression: {_change_text(_gated_change(comparison))}, past --fail-below {arguments.fail_below}")
    return EXIT_REGRESSION if regressed else 0


def _share(typed: str) -> float:
    with contextlib.suppress(ValueError):
        if typed.endswith("%") and 0 <= (share := float(typed[:-1]) / 100) < 1:
            return share
    raise InputError(f"--fail-below takes a percentage under 100, such as 5%, and not {typed!r}.")


def _group(store: Store, word: str) -> list[Result]:
    if os.path.exists(word):  # noqa: PTH110 (it takes any text without raising)
        return [store.find(word)]
    if not is_filter(word):
        return list({run.id: run for run in (find_run(store, name) for name in word.split(","))}.values())
    stored = stored_runs(store)
    if not (runs := select(stored, [word])):
        raise InputError(f"no run in {store.root} has {word}{why_none_match(stored, [word])}.")
    return runs


def _gated_change(comparison: Comparison) -> Change:
    """A check that cannot be made must not pass."""
    if any(Flag.PRECISION_UNSPECIFIED in run.flags for run in (comparison.baseline, comparison.other)):
        raise InputError(
            "--fail-below: the published row does not say which recipe ran, so it decides no pass or fail."
        )
    if change := comparison.changes.get("speed_per_gpu_ratio") or comparison.changes.get("speed_ratio"):
        return change
    raise InputError(f"--fail-below: the speeds cannot be compared: {comparison.figures['speed_ratio'].reason}.")


def _change_text(change: Change | None) -> str:
    if change is None:
        return UNKNOWN
    return _times(change.ratio) + (" ({:.3f} to {:.3f})".format(*change.interval) if change.interval else "")


def _mean(runs: Sequence[Result], metric: str) -> float | None:
    values = [value_of(run, metric) for run in runs]
    return fmean(values) if all(isinstance(value, int | float) for value in values) else None


def print_precision_table(comparisons: Sequence[Comparison]) -> None:
    if not comparisons:
        return
    rows = [["run", "model", "precision", "speed", "memory", "tokens/J", "last loss", "largest gap", "flags"]]
    for each in comparisons:
        run, figures = each.other, each.figures
        names = [text(run.id), text(run.setting("model")), text(run.setting("precision"))]
        ratios = [_times(figures[name]) for name in ("speed_ratio", "memory_ratio", "tokens_per_joule_ratio")]
        gaps = [_signed_percent(figures["last_loss_gap"]), _percent(figures["max_loss_gap"])]
        rows.append([*names, *ratios, *gaps, text(run.flags)])
    write("\nAgainst bf16. An emulated run has no ratios: only its loss is that of the format.\n")
    print_table(rows)


def _print_comparison(comparison: Comparison, sides: Sequence[Sequence[Result]]) -> None:
    runs, figures = (comparison.baseline, comparison.other), comparison.figures
    rows = [["", "A", "B", "B against A (95% interval)"]]
    rows += [[name, *(text(getattr(run, name)) for run in runs), ""] for name in ("id", "basis", "status", "flags")]
    rows.append(["runs", *(str(len(side)) for side in sides), ""])
    own_rows = {"inference": _INFERENCE_ROWS, "goodput": _GOODPUT_ROWS}.get(comparison.baseline.workload, {})
    for name, (metric, show, ratio) in (_METRIC_ROWS | own_rows).items():
        name = f"output {name}" if metric.startswith("output_") else name
        change = _change_text(comparison.changes.get(ratio)) if ratio else ""
        rows.append([name, *(show(_mean(side, metric)) for side in sides), change])
    if trains := comparison.baseline.workload != "inference":
        rows.append(["last loss", *(number("{:.4f}")(_last_loss(run)) for run in runs), ""])
    # Where two models or presets differ by name, their fields would only repeat that.
    renamed = tuple(f"{group}." for group in _GROUPS if f"{group}.name" in comparison.differences)
    for key, values in comparison.differences.items():
        if key.endswith((".name", "_layers_bf16", ".layers")) or not key.startswith(renamed):
            rows.append([text(key.removesuffix(".name")), *map(text, values), "differs"])
    print_table(rows)
    write("\n")
    verdicts = [("speed", _speed_verdict(comparison)), *([("loss", _loss_verdict(figures))] if trains else [])]
    if speed := comparison.changes.get("speed_ratio"):
        verdicts.append(("noise", _NOISE[speed.noise]))
    print_pairs([*verdicts, *(("warning", warning) for warning in comparison.warnings)])


def _speed_verdict(comparison: Comparison) -> str:
    figures = comparison.figures
    if isinstance(ratio := figures["speed_ratio"], Missing):
        return f"not compared: {ratio.reason}"
    same_price = not {"gpus", "hardware.name", "provider"} & comparison.differences.keys()
    verdict = describe_speed(ratio) + (" and cost" if ratio >= 1 and same_price else "")
    verdict += "; within the runs' noise" if figures["speed_within_noise"] is True else ""
    return verdict + (" (on a CPU)" if "cpu" in comparison.other.flags else "")


def _loss_verdict(figures: dict[str, Any]) -> str:
    if isinstance(last := figures["last_loss_gap"], Missing):
        return f"not compared: {last.reason}"
    mean, largest = figures["mean_loss_gap"], figures["max_loss_gap"]
    return f"{last:+.2%} at the last step that both took; the gap averages {mean:.2%} and reaches {largest:.2%}"


def _last_loss(result: Result) -> float | None:
    return (result.metrics.get("losses") or [None])[-1]
