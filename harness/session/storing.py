"""Begins a job's Result, and writes it to the store."""

import contextlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from harness.config.errors import InputError
from harness.config.secrets import Secrets
from harness.config.spec import Spec
from harness.config.workloads import settings_of
from harness.measure.system import describe_host
from harness.results.record import Result
from harness.results.store import RunFolder, Store
from harness.workloads.events import Failure

FAULT_FILE = "fault-{}.json"


def begin_result(spec: Spec, run_id: str | None = None) -> Result:
    config = spec.to_dict()
    result = Result.begin(settings_of(config).stored(config))
    result.id = run_id or result.id
    return result


def note_fault(
    run_folder: Path,
    rank: int,
    failures: Sequence[Failure],
    crashes: dict[int, int] | None = None,
    last_output: dict[int, str] | None = None,
) -> None:
    """Leaves a note for a submitted job's result: Slurm may kill rank 0 before it hears of another rank's end."""
    fault = {"failures": failures, "crashes": crashes or {}, "last_output": last_output or {}}
    with contextlib.suppress(OSError):
        RunFolder(run_folder).write(FAULT_FILE.format(rank), json.dumps(fault) + "\n")


def record_refusal(config: dict[str, Any], why: str, store: Store, basis: str = "measured") -> Result:
    """Stores a point of a sweep that could not start."""
    with contextlib.suppress(InputError):  # the workload's name may be what was refused
        config = settings_of(config).stored(config)
    result = Result.refused(config, why, basis)
    result.system = describe_host()
    save_result(store.create(result.id), result)
    return result


def write_config(folder: RunFolder, result: Result) -> None:
    folder.write("config.yaml", yaml.safe_dump(result.config, sort_keys=False))


def save_result(folder: RunFolder, result: Result, write_series: Callable[[RunFolder], None] | None = None) -> None:
    """If the disk is full the run fails, but its figures stay in the Result for the caller to print."""
    result.error = result.error and Secrets().hidden(result.error)  # a library may quote a proxy's address
    try:
        write_config(folder, result)
        if write_series is not None:
            write_series(folder)
        folder.publish(result)
    except OSError as error:
        result.status = "failed" if result.status == "ok" else result.status
        result.error = f"{result.error or ''} Could not store the result in {folder.path}: {error.strerror}.".strip()
