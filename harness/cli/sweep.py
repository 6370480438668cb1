"""The tables that end a sweep."""

import json
from collections.abc import Sequence
from statistics import fmean

from harness.cli.describe_comparison import print_precision_table
from harness.cli.describe_ranking import print_ranking
from harness.cli.output import print_table, write
from harness.metrics.latency import SHARE_TO_KEEP_LIMITS
from harness.metrics.stats import variation
from harness.results.compare import against_bf16, speed_metric
from harness.results.load_curves import (
    LOAD_SETTINGS,
    highest_within_limits,
    load_curves,
    load_of,
    search_of,
    swept_load,
)
from harness.results.query import value_of
from harness.results.record import Result
from harness.results.searches import stored_answer
from harness.results.table import any_value, number, printable, summary_rows, text

_CURVE_COLUMNS = {
    "out": ("output_len_mean", number("{:,.0f}")),
    "output tokens/s": ("output_tokens_per_s", number("{:,.1f}")),
    "per user": ("tokens_per_s_per_user", number("{:,.1f}")),
    "TTFT p50 ms": ("ttft_ms.p50", number("{:,.1f}")),
    "TTFT p99": ("ttft_ms.p99", number("{:,.1f}")),
    "TPOT p50 ms": ("tpot_ms.p50", number("{:,.2f}")),
    "TPOT p99": ("tpot_ms.p99", number("{:,.2f}")),
    "within limits": ("within_limits_share", number("{:.1%}")),
    "$/M tokens": ("usd_per_million_tokens", number("{:,.3f}")),
    "J/token": ("energy_per_token_j", number("{:,.3f}")),
    "flags": ("flags", text),
}


def print_sweep(results: Sequence[Result], swept: Sequence[str] = ()) -> None:
    searches: dict[str | None, list[Result]] = {}
    for result in results:
        searches.setdefault(search_of(result).get("id"), []).append(result)
    if others := searches.pop(None, []):
        print_table(summary_rows(others, swept))
    _print_repeats(others)
    print_precision_table(against_bf16(others))
    for curve in load_curves(others):
        _print_load_curve(curve)
    for points in searches.values():
        _print_search(points, swept)
    print_ranking(results, swept)


def _print_repeats(results: Sequence[Result]) -> None:
    """The spread between runs of one config, which no interval within a run can show."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        if result.status == "ok" and result.metrics.get(speed_metric(result)):
            groups.setdefault(json.dumps(result.config), []).append(result)
    for group in groups.values():
        if len(rates := [result.metrics[speed_metric(result)] for result in group]) > 1:
            spread = f"mean {fmean(rates):,.0f} tokens/s, standard deviation {variation(rates):.1%}"
            write(f"{len(rates)} repeats from {group[0].id}: {spread}\n")


def _print_search(points: Sequence[Result], swept: Sequence[str]) -> None:
    settings = "".join(f", {key}={any_value(points[0].setting(key))}" for key in swept if key not in LOAD_SETTINGS)
    write(f"\nThroughput against latency, from the search that began with {points[0].id}{printable(settings)}\n")
    rows = [[search_of(points[0])["varies"], "point", "verdict", "requests", *_CURVE_COLUMNS]]
    for run in sorted(points, key=lambda run: search_of(run)["load"]):
        place, counts = search_of(run), [run.metrics.get(f"requests_{end}") or 0 for end in ("ok", "failed")]
        sent = text(sum(counts) or None)
        rows.append([f"{place['load']:g}", str(place["point"]), place["verdict"], sent, *_curve_cells(run)])
    print_table(rows)
    write(f"{printable(stored_answer(points[0])['text'])}\n")


def _curve_cells(run: Result) -> list[str]:
    return [show(value_of(run, key)) for key, show in _CURVE_COLUMNS.values()]


def _print_load_curve(curve: Sequence[Result]) -> None:
    load = swept_load(curve)
    write(f"\nThroughput against latency, from {curve[0].id}\n")
    rows = [[f"{load_of(run, load):g}", *_curve_cells(run)] for run in curve]
    print_table([[load, *_CURVE_COLUMNS], *rows])
    keeping = f"keeps {SHARE_TO_KEEP_LIMITS:.0%} of requests within the limits"
    best = highest_within_limits(curve)
    write(
        f"The highest {load} that {keeping} is {load_of(best, load):g}.\n" if best else f"No {load} here {keeping}.\n"
    )
