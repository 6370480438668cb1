"""`harness plan`."""

import argparse
import dataclasses
from typing import Any

from harness.api.own_runs import FAILURE_COSTS, failure_costs, measured_runs, step_times
from harness.cli.arguments import add_job_arguments
from harness.cli.describe import print_result
from harness.cli.describe_plan import print_scaling, print_search
from harness.cli.describe_plan_sweep import print_side_by_side
from harness.cli.jobs import jobs_from, print_configs, swept_keys
from harness.cli.main import EXIT_BAD_INPUT
from harness.cli.output import note, print_json, warn_once
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.spec import BudgetSpec, Spec
from harness.estimate.calibrate import calibrate
from harness.estimate.flops import FLOP_CONVENTION
from harness.estimate.plan import plan_metrics, training_outlook
from harness.estimate.search import Candidate, search, why_none_found
from harness.estimate.throughput import Calibration
from harness.measure.audit import audit_config
from harness.metrics.readings import split_missing
from harness.results.prices import price_for
from harness.results.published import attach_published
from harness.results.record import Result
from harness.results.store import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument("--search", action="store_true", help="rank the valid layouts that fit")
    parser.add_argument("--limit", metavar="N", type=int, default=10, help="how many layouts --search gives")
    parser.add_argument("--calibrate", action="store_true", help="refine the projection from the store's GPU runs")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.limit < 1:
        raise InputError(f"--limit {arguments.limit} must be 1 or more.")
    jobs = jobs_from(arguments, arguments.words, here=False, searching=arguments.search and not arguments.cfg)
    if arguments.cfg:
        return print_configs(arguments, jobs)
    plans = [_plan_or_refusal(job, arguments) for job in jobs]
    refused = [(job, plan.error) for job, plan in zip(jobs, plans, strict=True) if plan.error]
    if len(refused) == len(jobs):
        raise InputError(refused[0][1])
    for job, reason in refused:
        note(f"error: {' '.join(job.overrides)}: {reason}")
    if arguments.json:
        print_json([plan.to_dict() for plan in plans] if arguments.multirun else plans[0].to_dict())
    elif len(plans) > 1:
        swept = swept_keys(jobs)
        typed = ({key_of(word): word.partition("=")[2] for word in job.overrides} for job in jobs)
        print_side_by_side(plans, swept, [[values[key] for key in swept] for values in typed])
    else:
        print_result(plans[0])
        (print_search if arguments.search else print_scaling)(plans[0])
    return EXIT_BAD_INPUT if refused else 0


def _plan_or_refusal(job: Job, arguments: argparse.Namespace) -> Result:
    reason = job.refusal
    if spec := job.misfit.spec if job.misfit and arguments.search else job.spec:
        try:
            return _plan(job, spec, arguments)
        except InputError as error:
            reason = str(error)
    return Result.refused(job.config, str(reason), "projected")


def _plan(job: Job, spec: Spec, arguments: argparse.Namespace) -> Result:
    typed = {key_of(override) for override in job.overrides}
    stated = [n for n in FAILURE_COSTS if f"budget.{n}" in typed or getattr(spec.budget, n) != getattr(BudgetSpec, n)]
    origins = {name: "as set" if name in stated else f"assumed (budget.{name})" for name in FAILURE_COSTS}
    calibration = None
    if arguments.calibrate:
        calibration, costs = _from_store(spec, Store(job.store or arguments.store))
        measured: dict[str, Any] = {name: seconds for name, (seconds, _) in costs.items() if name not in stated}
        origins |= {name: f"measured in {costs[name][1]}" for name in measured}
        spec = dataclasses.replace(spec, budget=dataclasses.replace(spec.budget, **measured))

    price = price_for(spec, arguments.config_dir, warn_once)
    usd = price.usd_per_gpu_hour if price else None
    layouts = {}
    if arguments.search:
        try_megatron = not typed & {"backend", "train.compile"}
        found = search(spec, arguments.limit, try_megatron, calibration)
        layouts = {"layouts": [_layout_row(candidate, usd, calibration) for candidate in found]}
        if job.misfit and not found:
            raise InputError(f"{job.misfit.problem} And {why_none_found(spec, try_megatron)}")
        spec = found[0].spec if job.misfit else spec

    result = Result.begin(spec.to_dict())
    result.basis, result.method = "projected", {"flop_convention": FLOP_CONVENTION}
    result.method |= {"layout_replaced": job.misfit.problem} if job.misfit else {}
    result.record(plan_metrics(spec, usd, calibration) | layouts)
    result.flag(audit_config(spec))
    result.method |= {name: dataclasses.asdict(v) for name, v in (("price", price), ("calibration", calibration)) if v}
    if not spec.serves:
        result.method |= {"energy_method": "tdp", "failure_costs": origins}
        attach_published(spec, result)
    return result


def _from_store(spec: Spec, store: Store) -> tuple[Calibration | None, dict[str, tuple[float, str]]]:
    if spec.serves:
        raise InputError("--calibrate refines training projections. An inference plan is a bound, with nothing fitted.")
    runs = measured_runs(store)
    calibration, costs = calibrate(spec, list(step_times(runs))), failure_costs(spec, runs)
    if not calibration:
        lack = f"{store.root} has no steady pretrain run on {spec.hardware.name} with backend={spec.backend.name}"
        if not costs:
            raise InputError(f"--calibrate: {lack}. Measure one on a GPU with `harness run`, or name another store.")
        note(f"{lack}, so only the costs of failures are calibrated")
    return calibration, costs


def _layout_row(candidate: Candidate, usd: float | None, calibration: Calibration | None) -> dict[str, Any]:
    outlook, _ = split_missing(training_outlook(candidate.spec, usd, calibration))
    memory = {"memory_bytes_per_gpu": candidate.memory.total, "memory_verdict": candidate.memory.verdict}
    flags = list(dict.fromkeys(flag.value for flag, _ in audit_config(candidate.spec)))
    return {"overrides": candidate.overrides, "flags": flags, **memory, **outlook}
