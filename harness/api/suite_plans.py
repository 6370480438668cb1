"""Adds to the plans of a suite's jobs what each would take to run: minutes, GPU-hours and dollars."""

import dataclasses
from collections.abc import Sequence

from harness.config.cluster import Cluster
from harness.config.compose import Job
from harness.config.spec import BudgetSpec, Spec
from harness.config.suite import Suite
from harness.config.workloads import settings_of
from harness.estimate.duration import expected_minutes
from harness.launch.time_limit import time_limit_min
from harness.metrics.readings import Missing, Readings, split_missing
from harness.results.prices import price_for
from harness.results.record import Result

_NO_PRICE = Missing("no price is known for this hardware and provider: set budget.usd_per_gpu_hour")
_NO_GPU = Missing("the job uses no GPU")


def plan_without_model(spec: Spec) -> Result:
    config = spec.to_dict()
    result = Result.begin(settings_of(config).stored(config))
    result.basis = "projected"
    return result


def add_run_costs(jobs: Sequence[Job], plans: Sequence[Result], config_dir: str | None) -> None:
    """The system benchmark takes no `budget.`, so it is priced as the other jobs are."""
    budget = next((job.spec.budget for job in jobs if job.spec and job.spec.budget != BudgetSpec()), BudgetSpec())
    for job, plan in zip(jobs, plans, strict=True):
        if job.spec and job.suite and not plan.error:
            priced = job.spec if settings_of(job.config).has_model else dataclasses.replace(job.spec, budget=budget)
            price = price_for(priced, config_dir)
            metrics, missing = split_missing(
                _run_costs(job, job.spec, job.suite, plan, price.usd_per_gpu_hour if price else None)
            )
            plan.metrics, plan.missing = plan.metrics | metrics, plan.missing | missing
            plan.method |= {"startup_min": job.suite.startup_min} | (
                {"price": dataclasses.asdict(price)} if price else {}
            )


def _run_costs(job: Job, spec: Spec, suite: Suite, plan: Result, usd_per_gpu_hour: float | None) -> Readings:
    spans = {"": expected_minutes(spec, suite.startup_min, plan.metrics.get("step_time_s"))}
    spans["_at_limit"] = time_limit_min(spec, job.cluster or Cluster())
    readings: Readings = {"expected_minutes": spans[""], "time_limit_min": spans["_at_limit"]}
    for suffix, minutes in spans.items():
        hours = (
            _NO_GPU if spec.device == "cpu" else minutes if isinstance(minutes, Missing) else minutes * spec.gpus / 60
        )
        cost = hours if isinstance(hours, Missing) else hours * usd_per_gpu_hour if usd_per_gpu_hour else _NO_PRICE
        readings |= {f"gpu_hours{suffix}": hours, f"run_cost_usd{suffix}": cost}
    return readings
