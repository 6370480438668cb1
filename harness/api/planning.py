"""Validates jobs and estimates their memory, speed, time and cost, without running them."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

from harness.api.budgeting import Question, has_limits, limited_jobs
from harness.api.calls import Log, PathName, folder_text, silent
from harness.api.jobs import checked_jobs, say_what_is_left_out, store_of
from harness.api.own_runs import FAILURE_COSTS, failure_costs, measured_runs, step_times
from harness.api.stores import StoreName
from harness.api.suite_plans import add_run_costs, plan_without_model
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.spec import BudgetSpec, Spec
from harness.config.workloads import settings_of
from harness.data.examples import read_packs
from harness.estimate.calibrate import calibrate
from harness.estimate.expected_packs import with_packs
from harness.estimate.finetuning import PACKED_CONVENTION
from harness.estimate.flops import FLOP_CONVENTION
from harness.estimate.plan import plan_metrics, training_outlook
from harness.estimate.search import Candidate, why_none_found
from harness.estimate.search import search as search_layouts
from harness.estimate.throughput import Calibration
from harness.measure.audit import audit_config
from harness.metrics.readings import Missing, split_missing
from harness.results.plan_sweep import mark_cheapest
from harness.results.prices import price_for
from harness.results.published import attach_published
from harness.results.record import Result
from harness.results.store import Store

DEFAULT_LAYOUTS, DEFAULT_BUDGET_JOBS = 10, 4


@dataclass(frozen=True)
class PlanOptions:
    store: StoreName = None
    config_dir: str | None = None
    search: bool = False
    limit: int | None = None
    calibrate: bool = False

    def __post_init__(self) -> None:
        if self.limit is not None and (not isinstance(self.limit, int) or self.limit < 1):
            raise InputError(f"--limit {self.limit!r} must be 1 or more.")


@overload
def plan(
    *overrides: str, sweep: Literal[False] = ..., search: bool = ..., limit: int | None = ..., calibrate: bool = ...,
    store: StoreName = ..., config_dir: PathName | None = ..., log: Log = ...,
) -> Result: ...  # fmt: skip
@overload
def plan(
    *overrides: str, sweep: Literal[True], search: bool = ..., limit: int | None = ..., calibrate: bool = ...,
    store: StoreName = ..., config_dir: PathName | None = ..., log: Log = ...,
) -> list[Result]: ...  # fmt: skip
def plan(
    *overrides: str,
    sweep: bool = False,
    search: bool = False,
    limit: int | None = None,
    calibrate: bool = False,
    store: StoreName = None,
    config_dir: PathName | None = None,
    log: Log = silent,
) -> Result | list[Result]:
    """Gives a job's projected Result, as `harness plan` does, and stores nothing.

    With `sweep` it gives a list, in which a point that is not valid has the status `failed`. `search` puts the best
    `limit` layouts in the metric `layouts`, and `calibrate` refines the projection from the store's GPU runs.
    With `budget.usd` or `budget.days` the plan is of the cheapest job within them, and `budget_jobs` has the others.
    """
    options = PlanOptions(store, folder_text("config_dir", config_dir), search, limit, calibrate)
    jobs = limited_jobs(overrides, sweep, options.config_dir)
    jobs = jobs or checked_jobs(overrides, here=False, sweep=sweep, config_dir=config_dir, searching=search)
    if jobs[0].suite and not sweep:
        raise InputError("a suite gives a plan for each job. Call harness.plan with sweep=True.")
    plans = plan_jobs(jobs, options, log)
    return plans if sweep else plans[0]


def plan_jobs(jobs: Sequence[Job], options: PlanOptions, log: Log) -> list[Result]:
    """Gives a Result for each job, unless all are refused, which raises InputError."""
    once = functools.cache(log)  # each point of a sweep would repeat a warning
    if jobs[0].suite and options.search:
        raise InputError("--search is for one job or a sweep. A suite's jobs keep their layouts.")
    say_what_is_left_out(jobs, log)
    plans = [_plan_or_refusal(job, options, once) for job in jobs]
    add_run_costs(jobs, plans, options.config_dir)
    mark_cheapest(plans)
    refused = [(job, plan.error) for job, plan in zip(jobs, plans, strict=True) if plan.error]
    if len(refused) == len(jobs):
        raise InputError(refused[0][1])
    for job, reason in refused:
        log(f"error: {job.title}: {reason}")
    return plans


def _plan_or_refusal(job: Job, options: PlanOptions, log: Log) -> Result:
    reason = job.refusal
    if job.spec and not settings_of(job.config).has_model:
        return plan_without_model(job.spec)
    try:
        if has_limits(job):
            question = Question(job, options.config_dir, options.calibrate)
            return _plan(job, question.spec, options, log, question)
        if spec := job.misfit.spec if job.misfit and options.search else job.spec:
            return _plan(job, spec, options, log)
    except InputError as error:
        reason = str(error)
    return Result.refused(job.config, str(reason), "projected")


def _plan(job: Job, spec: Spec, options: PlanOptions, log: Log, question: Question | None = None) -> Result:
    typed = {key_of(override) for override in job.overrides}
    stated = [n for n in FAILURE_COSTS if f"budget.{n}" in typed or getattr(spec.budget, n) != getattr(BudgetSpec, n)]
    origins = {name: "as set" if name in stated else f"assumed (budget.{name})" for name in FAILURE_COSTS}
    spec, calibration = _with_its_examples(spec, log), None
    if options.calibrate:
        calibration, costs = _from_store(spec, store_of(job, options.store), log)
        measured: dict[str, Any] = {name: seconds for name, (seconds, _) in costs.items() if name not in stated}
        origins |= {name: f"measured in {costs[name][1]}" for name in measured}
        spec = dataclasses.replace(spec, budget=dataclasses.replace(spec.budget, **measured))

    def warn(message: str) -> None:
        log(f"warning: {message}")

    answer = question.answer(spec, options.limit or DEFAULT_BUDGET_JOBS, calibration, warn) if question else None
    spec = answer.spec if answer else spec
    price = price_for(spec, options.config_dir, warn)
    usd = price.usd_per_gpu_hour if price else None
    layouts = {}
    if options.search and not answer:
        try_megatron = not typed & {"backend", "train.compile"}
        found = search_layouts(spec, options.limit or DEFAULT_LAYOUTS, try_megatron, calibration)
        layouts = {"layouts": [_layout_row(candidate, usd, calibration) for candidate in found]}
        if job.misfit and not found:
            raise InputError(f"{job.misfit.problem} And {why_none_found(spec, try_megatron)}")
        spec = found[0].spec if job.misfit else spec

    result = Result.begin(spec.to_dict())
    result.basis = "projected"
    result.method = {"flop_convention": PACKED_CONVENTION if spec.fine_tunes else FLOP_CONVENTION}
    result.method |= {"layout_replaced": job.misfit.problem} if job.misfit and not answer else {}
    result.method |= {"budget_search": answer.method} if answer else {}
    result.record(plan_metrics(spec, usd, calibration) | layouts | (answer.readings if answer else {}))
    result.flag(audit_config(spec))
    result.method |= {name: dataclasses.asdict(v) for name, v in (("price", price), ("calibration", calibration)) if v}
    if not spec.serves:
        result.method |= {"energy_method": "tdp", "failure_costs": origins}
        attach_published(spec, result)
    return result


def _with_its_examples(spec: Spec, log: Log) -> Spec:
    """The file or its tokenizer may be on the cluster alone, and the job's memory depends on neither."""
    if not (spec.fine_tunes and spec.data.path):
        return spec
    try:
        return with_packs(spec, read_packs(spec))
    except InputError as error:
        log(f"warning: {error}")
        return with_packs(spec, Missing(f"the examples could not be read here: {str(error).removesuffix('.')}"))


def _from_store(spec: Spec, store: Store, log: Log) -> tuple[Calibration | None, dict[str, tuple[float, str]]]:
    if spec.serves:
        raise InputError("--calibrate refines training projections. An inference plan is a bound, with nothing fitted.")
    runs = measured_runs(store)
    calibration, costs = calibrate(spec, list(step_times(runs))), failure_costs(spec, runs)
    if not calibration:
        kind = f"finetune.method={spec.finetune.method}" if spec.fine_tunes else "pretrain"
        lack = f"{store.root} has no steady {kind} run on {spec.hardware.name} with backend={spec.backend.name}"
        if not costs:
            raise InputError(f"--calibrate: {lack}. Measure one on a GPU with `harness run`, or name another store.")
        log(f"{lack}, so only the costs of failures are calibrated")
    return calibration, costs


def _layout_row(candidate: Candidate, usd: float | None, calibration: Calibration | None) -> dict[str, Any]:
    outlook, _ = split_missing(training_outlook(candidate.spec, usd, calibration))
    memory = {"memory_bytes_per_gpu": candidate.memory.total, "memory_verdict": candidate.memory.verdict}
    flags = list(dict.fromkeys(flag.value for flag, _ in audit_config(candidate.spec)))
    return {"overrides": candidate.overrides, "flags": flags, **memory, **outlook}
