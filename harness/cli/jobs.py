"""From the command line to jobs, for the commands that take overrides."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from harness.cli.output import note, print_json, write
from harness.config.compose import Job, compose_jobs
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.spec import Spec
from harness.estimate.memory import memory_warning, refuse_if_state_cannot_fit

_BENCH_SETTINGS = ("gpus", "device", "hardware", "env", "cluster", "store", "label", "provider", "repeats")


def jobs_from(
    arguments: argparse.Namespace,
    overrides: Sequence[str],
    here: bool,
    base: Mapping[str, Any] | None = None,
    submitting: bool = False,
    rehearsing: bool = False,
    searching: bool = False,
) -> list[Job]:
    """If no point can run, the input is at fault, and nothing is started or stored."""
    for word in overrides:
        section = key_of(word).partition(".")[0]
        if section == "cluster" and (here or rehearsing):
            raise InputError(f"{word} would do nothing here. It is for `harness submit`.")
        if section == "rehearse" and not rehearsing:
            raise InputError(f"{word} would do nothing here. It is for `harness rehearse`.")
    jobs = compose_jobs(
        overrides,
        here=here and not arguments.cfg,
        sweep=arguments.multirun,
        config_dir=arguments.config_dir,
        base=base,
        submitting=submitting,
        rehearsing=rehearsing,
    )
    if not here and any(job.server for job in jobs):
        raise InputError("infer.endpoint names a server that already runs: benchmark it with `harness run`.")
    refusals = [job.refusal for job in jobs if job.refusal and not (searching and job.misfit)]
    if len(refusals) == len(jobs) or (refusals and arguments.cfg):
        raise InputError(refusals[0])
    return jobs


def swept_keys(jobs: Sequence[Job]) -> list[str]:
    """The settings that tell the points of a sweep apart."""
    keys = (key_of(words[0]) for words in zip(*(job.overrides for job in jobs), strict=True) if len(set(words)) > 1)
    return [key for key in dict.fromkeys(keys) if key != "store"]


def check_memory(spec: Spec) -> None:
    """Warn of a job that may not fit, unless it is refused because it cannot."""
    if not (warning := memory_warning(spec)):
        return
    try:
        refuse_if_state_cannot_fit(spec)
    except InputError as error:
        if spec.device != "cpu" or spec.smoke:
            raise
        small = "model=tiny" if spec.serves else "smoke=true"
        raise InputError(f"{error} This job has no GPU: {small} tries it on a tiny model.") from None
    note(f"warning: {warning}")


def check_bench_overrides(overrides: Sequence[str]) -> None:
    for word in overrides:
        if key_of(word).partition(".")[0] not in _BENCH_SETTINGS:
            raise InputError(
                f"--bench runs no model, so {word} would do nothing. It takes {', '.join(_BENCH_SETTINGS)}."
            )


def print_configs(arguments: argparse.Namespace, jobs: Sequence[Job]) -> int:
    configs = [job.config for job in jobs]
    if arguments.json:
        print_json(configs if arguments.multirun else configs[0])
    else:
        write(yaml.safe_dump_all(configs, sort_keys=False, allow_unicode=True))
    return 0
