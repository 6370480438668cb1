"""`harness jobs`, and the way from the command line to jobs for the commands that take overrides."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from harness.api import jobs as api
from harness.api.stores import named_store, store_root
from harness.cli.arguments import add_store_arguments
from harness.cli.garbage import kept_to_the_end
from harness.cli.output import note, print_json, print_table, write
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.spec import Spec
from harness.config.workloads import BENCH, SYSTEM_BENCH, refuse_idle
from harness.results.store import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser, "FILTER", "runs, job ids, or filters as for `harness list`: label=accept state=running")
    parser.add_argument("--wait", action="store_true", help="block until all of them are over")


def execute(arguments: argparse.Namespace) -> int:
    with kept_to_the_end():
        # Late, because `plan` and other commands load this file for the functions below.
        from harness.api.following import chosen_jobs, job_documents
        from harness.cli.job_table import job_rows, wait_for

        name, words = named_store(arguments.words, arguments.store)
        store = Store(store_root(name))
        tracked = chosen_jobs(store, words)
    if arguments.wait and not all(job.over for job in tracked.jobs):
        tracked = wait_for(store, tracked)
    for problem in tracked.problems:
        note(f"warning: {problem}")
    if not (documents := job_documents(store, tracked.jobs)):
        note(f"no {'matching ' if words else ''}submitted jobs in {store.root}")
    if arguments.json:
        print_json(documents)
    elif documents:
        print_table(job_rows(documents))
    return 0


def jobs_from(
    arguments: argparse.Namespace,
    overrides: Sequence[str],
    here: bool,
    base: Mapping[str, Any] | None = None,
    submitting: bool = False,
    rehearsing: bool = False,
    searching: bool = False,
) -> list[Job]:
    return api.checked_jobs(
        overrides,
        here=here,
        sweep=arguments.multirun,
        config_dir=arguments.config_dir,
        base=base,
        submitting=submitting,
        rehearsing=rehearsing,
        searching=searching,
        config_only=bool(arguments.cfg),
    )


def swept_keys(jobs: Sequence[Job]) -> list[str]:
    """The settings that tell the points of a sweep apart."""
    if any(job.suite for job in jobs):
        return ["suite_job"]
    keys = (key_of(words[0]) for words in zip(*(job.overrides for job in jobs), strict=True) if len(set(words)) > 1)
    return [key for key in dict.fromkeys(keys) if key != "store"]


def check_memory(spec: Spec) -> None:
    api.check_memory(spec, note)


def check_bench_overrides(overrides: Sequence[str]) -> None:
    keys = set(map(key_of, overrides))
    if keys & {"workload", "workload.name"}:
        raise InputError(f"--bench runs no model, and stands for workload={BENCH}. Drop it, or the other workload.")
    refuse_idle(SYSTEM_BENCH, keys)


def bench_overrides(overrides: Sequence[str]) -> list[str]:
    """Spells `--bench` as the override that it stands for."""
    check_bench_overrides(overrides)
    return [f"workload={BENCH}", *overrides]


def print_configs(arguments: argparse.Namespace, jobs: Sequence[Job]) -> int:
    configs = [job.config for job in jobs]
    if arguments.json:
        print_json(configs if arguments.multirun or jobs[0].suite else configs[0])
    else:
        write(yaml.safe_dump_all(configs, sort_keys=False, allow_unicode=True))
    return 0
