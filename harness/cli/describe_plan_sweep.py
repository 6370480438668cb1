"""The table of a sweep of plans, under what it supports and what its figures rest on."""

import shlex
from collections.abc import Iterator, Sequence

from harness.cli.describe_plan_budget import budget_verdict
from harness.cli.output import print_pairs, print_table, write
from harness.cli.plan_text import band_text, calibration_text, figure_text, price_text
from harness.estimate.capacity import GIB
from harness.metrics.definitions import heading, title
from harness.results.plan_sweep import can_run, outlook_of, standings
from harness.results.record import Result
from harness.results.table import UNKNOWN, any_value, printable, text

Points = Sequence[dict[str, str]]  # the swept settings of each
_COLUMNS = (
    "tokens_per_s_per_gpu", "days_to_train_after_failures", "cost_usd_after_failures", "output_tokens_per_s_bound",
    "ttft_ms_bound", "tpot_ms_bound",
)  # fmt: skip


def print_side_by_side(plans: Sequence[Result], swept: Sequence[str], typed: Sequence[Sequence[str]] = ()) -> None:
    """`typed` holds each point's values as they were given, which a refusal or a search may not keep."""
    values = typed or [[plan.setting(key) for key in swept] for plan in plans]
    points = [dict(zip(swept, map(any_value, point), strict=True)) for point in values]
    searched = ", each in its best layout" * any("layouts" in plan.metrics for plan in plans)
    limited = any("budget_jobs" in plan.metrics for plan in plans)
    searched = ", each as its cheapest job within the budget, or else its nearest" if limited else searched
    write(f"The points side by side (projected){searched}. Plan one alone for all its figures.\n")
    print_pairs([*(_budget_verdicts if limited else _verdicts)(plans, points), *_notes(plans, points)])
    write("\n")
    rows = [_cells(plan) for plan in plans]
    shown = [name for name in rows[0] if name == "flags" or any(row[name] not in ("", UNKNOWN) for row in rows)]
    body = ([*point.values(), *(row[name] for name in shown)] for point, row in zip(points, rows, strict=True))
    print_table([[*swept, *shown], *body])


def _cells(plan: Result) -> dict[str, str]:
    outlook = outlook_of(plan)
    memory = outlook.get("memory_bytes_per_gpu")
    cells = {"GiB": f"{memory / GIB:.1f}" if memory else UNKNOWN, "memory": text(outlook.get("memory_verdict"))}
    for metric in _COLUMNS:
        cells[heading(metric)] = figure_text(outlook.get(metric))
        cells |= {"band": band_text(outlook)} if metric == "tokens_per_s_per_gpu" else {}
    within = {True: "within", False: "past", None: UNKNOWN}[plan.metrics.get("within_budget")]
    cells["budget"] = "cheapest" if plan.metrics.get("cheapest_of_sweep") else within
    remark = shlex.join(outlook.get("overrides", ())) or "no valid layout fits" * (plan.metrics.get("layouts") == [])
    remark = f"refused: {plan.error}" if plan.error else remark
    return cells | {"flags": text(outlook.get("flags", plan.flags)), "remark": printable(remark)}


def _named(points: Points, places: Sequence[int]) -> str:
    """By the settings that they share, where those pick out no other point."""
    shared = [pair for pair in points[places[0]].items() if all(pair in points[place].items() for place in places)]
    if shared and sum(point.items() >= set(shared) for point in points) == len(places):
        return " ".join(map("=".join, shared))
    return ", ".join("/".join(points[place].values()) for place in places)


def _verdicts(plans: Sequence[Result], points: Points) -> Iterator[tuple[str, str]]:
    runnable = [place for place, plan in enumerate(plans) if can_run(plan)]
    figures: dict[str, list[str]] = {}
    for standing in standings(plans):
        names = _named(points, standing.contenders)
        said = (
            f"no winner: the error bands rule out none of {'them' if standing.contenders == standing.among else names}"
        )
        if standing.winner is not None:
            said = f"{names} is best, with an error band clear of the others'"
        if standing.among != runnable:
            said = f"for the work of {_named(points, standing.among)}, {said}"
        figures.setdefault(said, []).append(heading(standing.figure))
    yield from ((f"by {', '.join(names)}", said) for said, names in figures.items())
    if any(plan.workload == "inference" for plan in plans):
        yield "no winner", "inference has roofline bounds, which are no forecast: a real server is slower"
    elif not figures:
        yield "no winner", "no two points that fit and have a projection do the same work"


def _budget_verdicts(plans: Sequence[Result], points: Points) -> Iterator[tuple[str, str]]:
    """Of the cheapest points. Where no point is within its limits, each says how near it comes."""
    limited = [place for place, plan in enumerate(plans) if "budget_jobs" in plan.metrics]
    cheapest = [place for place in limited if plans[place].metrics.get("cheapest_of_sweep")]
    for place in limited:
        if place in cheapest or not cheapest or not plans[place].metrics["budget_jobs"]:
            yield _named(points, [place]), budget_verdict(plans[place])
    if cheapest:
        yield "error bands", "a difference well inside them needs a run to settle"
    for batch in dict.fromkeys(plans[place].method["budget_search"]["batch"] for place in limited):
        yield "global batch", batch


def _notes(plans: Sequence[Result], points: Points) -> Iterator[tuple[str, str]]:
    """Each is said once, with the points that it holds for unless it holds for all."""
    planned = [place for place, plan in enumerate(plans) if plan.status == "ok"]
    holders: dict[tuple[str, str], list[int]] = {}
    for place in planned:
        for line in _own_notes(plans[place]):
            holders.setdefault(line, []).append(place)
    for (name, said), places in sorted(holders.items(), key=lambda item: item[0][0]):
        yield name, said if places == planned else f"{_named(points, places)}: {said}"


def _own_notes(plan: Result) -> Iterator[tuple[str, str]]:
    outlook = outlook_of(plan)
    yield from ((title("extrapolations"), reason) for reason in outlook.get("extrapolations") or ())
    yield from ((title("limits_out_of_reach"), limit) for limit in outlook.get("limits_out_of_reach") or ())
    if why := plan.missing.get("tokens_per_s_per_gpu") or plan.missing.get("output_tokens_per_s_bound"):
        yield "unknown", why
    if outlook.get("days_to_train_after_failures"):
        yield "days and USD", "after failures"
        price = plan.method.get("price")
        yield "price", price_text(price) if price else plan.missing["cost_usd"]
    if calibration := plan.method.get("calibration"):
        yield "calibrated", calibration_text(calibration)
