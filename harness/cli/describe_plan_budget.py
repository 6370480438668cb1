"""The answer to a plan's `budget.usd` and `budget.days`: the verdict, the jobs, and what their figures rest on."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.cli.output import print_pairs, print_table, write
from harness.cli.plan_text import band_text, figure_text, price_text
from harness.estimate.ranking import contenders
from harness.metrics.definitions import heading, title
from harness.results.record import Result
from harness.results.table import printable

Row = Mapping[str, Any]
_USD, _DAYS = "cost_usd_after_failures", "days_to_train_after_failures"


def print_budget(plan: Result) -> None:
    write(f"\n{printable(budget_verdict(plan))}\n")
    if not (rows := plan.metrics["budget_jobs"]):
        return
    print_pairs([*_advice(plan, rows), *_sources(plan, rows)])
    figures = (_USD, _DAYS, "tokens_per_s_per_gpu")
    table = [["", "hardware", "precision", "GPUs", *map(heading, figures), "band", "memory", "add these overrides"]]
    for row in rows:
        job = [row["role"], printable(row["hardware"]), printable(row["precision"]), f"{row['gpus']:,}"]
        numbers = [*(figure_text(row[name]) for name in figures), band_text(row)]
        table.append([*job, *numbers, row["memory_verdict"], printable(shlex.join(row["overrides"]))])
    write("\n")
    print_table(table)


def budget_verdict(plan: Result) -> str:
    limits, rows = _limits(plan), plan.metrics["budget_jobs"]
    if not rows:
        return f"No job can be held against {limits}: {plan.missing['within_budget']}."
    if plan.metrics["within_budget"]:
        return f"The cheapest job within {limits} (projected, after failures): {_job(rows[0])}."
    return f"No job is within {limits} (projected, after failures). The nearest: {_job(rows[0])}."


def _limits(plan: Result) -> str:
    usd, days = plan.setting("budget.usd"), plan.setting("budget.days")
    dollars = usd and f"${usd:,.2f}".removesuffix(".00")
    return " and ".join(filter(None, (dollars, days and f"{days:,g} day{'s' * (days != 1)}")))


def _job(row: Row) -> str:
    return f"{row['gpus']:,} x {row['hardware']} in {row['precision']}, {_bill(row[_USD], row[_DAYS])}"


def _bill(usd: float, days: float) -> str:
    return f"${figure_text(usd)} and {figure_text(days)} days"


def _advice(plan: Result, rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    first, search = rows[0], plan.method["budget_search"]
    if not first["within_budget"]:
        figures = {"usd": first[_USD], "days": first[_DAYS]}
        shares = {name: figure / limit for name, figure in figures.items() if (limit := plan.setting(f"budget.{name}"))}
        more = (f"{figure_text(100 * (share - 1))}% more budget.{name}" for name, share in shares.items() if share > 1)
        yield "it would take", " and ".join(more)
    elif first["band_within_budget"] is None:
        yield "error band", "none is known, so measure this job before you rely on it"
    else:
        slow, side = _bill(first[f"{_USD}_band"][1], first[f"{_DAYS}_band"][1]), first["band_within_budget"]
        yield "error band", f"at its slow end the job takes {slow}, which is {'within' if side else 'past'} the budget"
    if first["memory_verdict"] == "tight":
        yield "memory", "it is tight, so check this job with `harness rehearse` before you rent"
    ranked = [row for row in rows if row["role"] in ("cheapest", "runner-up")]
    if (close := len(contenders(ranked, _USD)) - 1) > 0:
        yield "runners-up", f"the error bands leave {close} of them possibly cheaper: measure the first few"
    yield "searched", ", ".join([*search["open"], "layout"])
    if "precision" in search["open"]:
        yield "precision", "a token counts alike in each, though a narrow format may learn less. Name one to keep it"
    yield "global batch", search["batch"]


def _sources(plan: Result, rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    for source in dict.fromkeys(row["rate_source"] for row in rows):
        backends = dict.fromkeys(row["backend"] for row in rows if row["rate_source"] == source)
        yield "rates", f"projected from {source}, for backend={' and '.join(backends)}"
    yield from {(f"price of {row['hardware']}", price_text(row["price"])): None for row in rows}
    others = dict.fromkeys(why for row in rows for why in row["extrapolations"] if why not in rows[0]["extrapolations"])
    yield from ((f"another row {title('extrapolations')}", why) for why in others)
    left_out = plan.method["budget_search"]["left_out"]
    for why in dict.fromkeys(left_out.values()):
        yield "left out", f"{', '.join(name for name in left_out if left_out[name] == why)}: {why}"
