"""What a suite would take to run, job by job and in all."""

import math
from collections.abc import Iterator, Sequence

from harness.cli.output import print_pairs, print_table, write
from harness.cli.plan_text import price_text
from harness.config.suite import Suite
from harness.metrics.definitions import heading
from harness.results.matching import section_of
from harness.results.record import Result
from harness.results.table import cell_of, number, printable, text
from harness.results.verdict import PASS_SHARE

_FIGURES = ("expected_minutes", "gpu_hours", "run_cost_usd", "time_limit_min")


def print_suite_plan(suite: Suite, plans: Sequence[Result]) -> None:
    write(printable(f"suite {suite.name} (projected){f': {suite.description}' if suite.description else ''}") + "\n")
    print_pairs(list(_totals(suite, plans)))
    write("\n")
    head = ["job", "gpus", "memory", "tokens/s/GPU", "reference", *map(heading, _FIGURES), "remark"]
    print_table([head, *map(_cells, plans)])


def _cells(plan: Result) -> list[str]:
    published = section_of(plan.method, "published")
    remark = f"refused: {plan.error}" if plan.error else ""
    if "layout" in published or published.get("recipe") not in (None, plan.config.get("recipe")):
        short = (plan.metrics["tokens_per_s_per_gpu"] or math.inf) < PASS_SHARE * published["tokens_per_s_per_gpu"]
        remark = f"the reference has another {'layout' if 'layout' in published else 'recipe'}"
        remark += ", and a sound cluster may fail it" * short
    return [
        *(text(value) for value in (plan.config["suite_job"], plan.config["gpus"], plan.metrics.get("memory_verdict"))),
        *(number("{:,.0f}")(figures.get("tokens_per_s_per_gpu")) for figures in (plan.metrics, published)),
        *(cell_of(key)(plan.metrics.get(key)) for key in _FIGURES),
        printable(remark),
    ]


def _totals(suite: Suite, plans: Sequence[Result]) -> Iterator[tuple[str, str]]:
    valid = [plan for plan in plans if not plan.error]
    yield "jobs", f"{len(valid)} to run, {len(plans) - len(valid)} refused, {len(suite.left_out)} left out"
    for name, suffix, words in (
        ("expected", "", f"with {suite.startup_min:g} min assumed for each start"),
        ("at most", "_at_limit", "if each is submitted and runs to its time limit"),
    ):
        if not (known := [plan.metrics for plan in valid if plan.metrics[f"gpu_hours{suffix}"] is not None]):
            yield name, f"unknown: {valid[0].missing[f'gpu_hours{suffix}']}"
            continue
        costs = [metrics[f"run_cost_usd{suffix}"] for metrics in known]
        cost = "no known price" if None in costs else f"${sum(costs):,.0f}"
        some = f" for the {len(known)} jobs that have a projection" * (len(known) < len(valid))
        yield (
            name,
            f"{sum(metrics[f'gpu_hours{suffix}'] for metrics in known):,.1f} GPU-hours and {cost}{some}, {words}",
        )
    for price in dict.fromkeys(price_text(plan.method["price"]) for plan in valid if "price" in plan.method):
        yield "price", price
