"""From the command line to jobs, for the commands that take overrides."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from harness.api import jobs as api
from harness.cli.output import note, print_json, write
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.spec import Spec
from harness.config.workloads import BENCH, SYSTEM_BENCH, refuse_idle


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
        print_json(configs if arguments.multirun else configs[0])
    else:
        write(yaml.safe_dump_all(configs, sort_keys=False, allow_unicode=True))
    return 0
