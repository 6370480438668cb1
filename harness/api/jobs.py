"""Turns overrides into jobs, and refuses those that are of no use to the caller."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from harness.api.calls import Log, PathName, check_overrides, folder_text
from harness.api.stores import StoreName, store_root
from harness.config.compose import Job, compose_jobs
from harness.config.errors import InputError
from harness.config.load_search import check_search
from harness.config.overrides import key_of
from harness.config.spec import SUITE_KEYS, Spec, without
from harness.config.suite_jobs import names_suite, suite_jobs
from harness.config.workloads import settings_of
from harness.data.engine_traffic import with_request_lengths
from harness.estimate.memory import memory_warning, refuse_if_state_cannot_fit
from harness.results.store import Store


def checked_jobs(
    overrides: Sequence[str],
    *,
    here: bool,
    sweep: bool = False,
    config_dir: PathName | None = None,
    base: Mapping[str, Any] | None = None,
    submitting: bool = False,
    rehearsing: bool = False,
    searching: bool = False,
    config_only: bool = False,
) -> list[Job]:
    """Composes a job for each point. If none can run, the input is at fault, and nothing is started or stored."""
    check_overrides(overrides)
    for word in overrides:
        section = key_of(word).partition(".")[0]
        if section == "cluster" and (here or rehearsing):
            raise InputError(f"{word} would do nothing here. It is for `harness submit`.")
        if section == "rehearse" and not rehearsing:
            raise InputError(f"{word} would do nothing here. It is for `harness rehearse`.")
    folder = folder_text("config_dir", config_dir)
    compose = functools.partial(
        compose_jobs, here=here and not config_only, config_dir=folder, submitting=submitting, rehearsing=rehearsing
    )
    if not names_suite(overrides):
        jobs = compose(overrides, sweep=sweep, base=base and without(base, SUITE_KEYS))  # a rerun stands by itself
    elif base is None:
        jobs = suite_jobs(overrides, lambda words: compose(words)[0], folder, here=here, rehearsing=rehearsing)
    else:
        raise InputError("a rerun is of one job, and takes no suite. Run or submit the suite itself.")
    for job in jobs:
        check_search(job.config, here, submitting)
    if not (here or submitting) and any((job.config.get("infer") or {}).get("serve") for job in jobs):
        raise InputError(
            "infer.serve: the harness cannot plan or rehearse another program's engine. Drop it for the memory and "
            "bounds of the same model and traffic in process, or check the job with `harness run --cfg job`."
        )
    if not here and any(job.server and not job.server.launch for job in jobs):
        raise InputError("infer.endpoint names a server that already runs: benchmark it with `harness run`.")
    if not (here or submitting) and any(
        job.spec and not (job.suite or settings_of(job.config).has_model) for job in jobs
    ):
        raise InputError("the system benchmark has no model to plan or rehearse. Run it with `harness run`.")
    jobs = jobs if config_only else [_with_its_traffic(job) for job in jobs]
    refusals = [job.refusal for job in jobs if job.refusal and not (searching and job.misfit)]
    if len(refusals) == len(jobs) or (refusals and config_only):
        raise InputError(refusals[0])
    return jobs


def _with_its_traffic(job: Job) -> Job:
    try:
        return dataclasses.replace(job, spec=job.spec and with_request_lengths(job.spec))
    except InputError as error:
        return dataclasses.replace(job, spec=None, refusal=str(error))


def say_what_is_left_out(jobs: Sequence[Job], log: Log) -> None:
    for name, why in jobs[0].suite.left_out if jobs[0].suite else ():
        log(f"left out {name}: {why}")


def store_of(job: Job, store: StoreName) -> Store:
    """Gives the job's own `store=`, or else the caller's store."""
    return Store(job.store or store_root(store))


def check_memory(spec: Spec, log: Log) -> None:
    """Warns of a job that may not fit, unless it is refused because it cannot."""
    if not settings_of(spec.to_dict()).has_model or not (warning := memory_warning(spec)):
        return
    try:
        refuse_if_state_cannot_fit(spec)
    except InputError as error:
        if spec.device != "cpu" or spec.smoke:
            raise
        small = "model=tiny" if spec.serves else "smoke=true"
        raise InputError(f"{error} This job has no GPU: {small} tries it on a tiny model.") from None
    log(f"warning: {warning}")
