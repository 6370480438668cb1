"""What a sweep of plans supports: each point's figures, and the points that may be the best."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.config.budget import LIMITS
from harness.estimate.ranking import RANKED, Outlook, contenders
from harness.results.record import Result
from harness.results.work import other_work, work_of


class Standing(NamedTuple):
    """Points go by their place in the sweep."""

    among: list[int]  # those that can run, and do the same work
    figure: str
    contenders: list[int]

    @property
    def winner(self) -> int | None:
        return self.contenders[0] if len(self.contenders) == 1 else None


def outlook_of(plan: Result) -> Outlook:
    """That of the best job where a search found one, with its `overrides`. A refused point has no figures."""
    return (plan.metrics.get("budget_jobs") or plan.metrics.get("layouts") or [plan.metrics])[0]


def can_run(plan: Result) -> bool:
    return plan.status == "ok" and outlook_of(plan).get("memory_verdict") != "does not fit"


def standings(plans: Sequence[Result]) -> list[Standing]:
    """By each figure that two points of the same work have. Inference has bounds alone, and so no standing."""
    found = []
    for among in _same_work(plans):
        outlooks = [outlook_of(plans[place]) for place in among]
        for figure in RANKED:
            if sum(outlook.get(figure) is not None for outlook in outlooks) > 1:
                found.append(Standing(among, figure, [among[place] for place in contenders(outlooks, figure)]))
    return found


def mark_cheapest(plans: Sequence[Result]) -> None:
    """Gives `cheapest_of_sweep` to the points with limits. Those with the same work and limits compete for it."""
    if len(plans) < 2 or not (limited := [plan for plan in plans if "budget_jobs" in plan.metrics]):
        return
    for plan in limited:
        plan.metrics["cheapest_of_sweep"] = False
    for among in _same_work(limited):
        rivals: dict[tuple[float, ...], list[Result]] = {}
        for plan in (limited[place] for place in among if limited[place].metrics["within_budget"]):
            rivals.setdefault(tuple(plan.setting(f"budget.{name}") for name in LIMITS), []).append(plan)
        for group in rivals.values():
            min(group, key=lambda plan: plan.metrics["cost_usd_after_failures"]).metrics["cheapest_of_sweep"] = True


def _same_work(plans: Sequence[Result]) -> list[list[int]]:
    works = {
        place: work_of(plan) | {"budget.tokens": plan.setting("budget.tokens")}
        for place, plan in enumerate(plans)
        if can_run(plan)
    }
    groups: dict[int, list[int]] = {}
    for place, work in works.items():
        alike = (first for first in groups if not other_work(works[first], work))
        groups.setdefault(next(alike, place), []).append(place)
    return list(groups.values())
