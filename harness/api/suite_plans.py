"""Adds to the plans of a suite's jobs what each would take to run: minutes, GPU-hours and dollars."""

import dataclasses
from collections.abc import Sequence

from harness.config.cluster import Cluster
from harness.config.compose import Job
from harness.config.spec import BudgetSpec, Spec
from harness.config.workloads import BENCH
from harness.estimate.duration import expected_minutes
from harness.estimate.plan import NO_PRICE
from harness.launch.time_limit import time_limit_min
from harness.metrics.readings import Missing, Readings, split_missing
from harness.results.prices import price_for
from harness.results.record import Result
from harness.session.storing import begin_result

_NO_GPU = Missing("the job uses no GPU")


def plan_without_model(spec: Spec) -> Result:
    return dataclasses.replace(begin_result(spec), basis="projected")


def add_run_costs(jobs: Sequence[Job], plans: Sequence[Result], config_dir: str | None) -> None:
    """The system benchmark takes no `budget.`, so it is priced as the other jobs are."""
    budget = next((job.spec.budget for job in jobs if job.spec and job.spec.budget != BudgetSpec()), BudgetSpec())
    for job, plan in zip(jobs, plans, strict=True):
        if not (job.spec and job.suite) or plan.error:
            continue
        if plan.workload == BENCH and (price := price_for(dataclasses.replace(job.spec, budget=budget), config_dir)):
            plan.method["price"] = dataclasses.asdict(price)
        plan.method["startup_min"] = job.suite.startup_min
        expected = expected_minutes(job.spec, job.suite.startup_min, plan.metrics.get("step_time_s"))
        limit = time_limit_min(job.spec, job.cluster or Cluster())
        readings: Readings = {"expected_minutes": expected, "time_limit_min": limit}
        readings["gpu_hours"], readings["run_cost_usd"] = _hours_and_cost(job.spec, plan, expected)
        readings["gpu_hours_at_limit"], readings["run_cost_usd_at_limit"] = _hours_and_cost(job.spec, plan, limit)
        metrics, missing = split_missing(readings)
        plan.metrics, plan.missing = plan.metrics | metrics, plan.missing | missing


def _hours_and_cost(spec: Spec, plan: Result, minutes: float | Missing) -> tuple[float | Missing, float | Missing]:
    if spec.device == "cpu":
        return _NO_GPU, _NO_GPU
    if isinstance(minutes, Missing):
        return minutes, minutes
    hours, price = minutes * spec.gpus / 60, plan.method.get("price")
    return hours, hours * price["usd_per_gpu_hour"] if price else NO_PRICE
