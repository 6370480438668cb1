"""A suite as its file in conf/suite states it: named jobs, each a few overrides or a choice among recipes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from harness.bounds import MAX_COUNT
from harness.config.catalog import Catalog
from harness.config.errors import InputError, suggestion

MAX_JOBS = 200
START_MIN = 5.0  # an assumption: to start the ranks, build the model and compile
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_SUITE_KEYS = ("name", "description", "max_gpus", "startup_min", "overrides", "jobs")
_JOB_KEYS = ("name", "overrides", "recipes", "gpus", "min_gpus", "max_gpus", "precisions", "first")


@dataclass(frozen=True)
class Entry:
    name: str
    overrides: tuple[str, ...] = ()
    recipes: tuple[str, ...] = ()  # the one that uses the most GPUs within the limit runs
    gpus: str | None = None  # `max` or `node`; otherwise the job keeps its own size
    precisions: tuple[str, ...] = ()  # a job for each that the GPU has
    first: bool = False  # on Slurm, the others wait until it has ended
    min_gpus: int = 1  # it is left out below this size
    max_gpus: int | None = None  # and does not grow past this one


@dataclass(frozen=True)
class Suite:
    name: str
    entries: tuple[Entry, ...]
    description: str | None = None
    max_gpus: int | None = None
    startup_min: float = START_MIN
    overrides: tuple[str, ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()  # a job's name and the reason, once the suite has been sized
    first_jobs: tuple[str, ...] = ()  # likewise


def read_suite(catalog: Catalog, name: str) -> Suite:
    if name not in (known := catalog.options("suite")):
        raise InputError(f"unknown suite {name[:80]!r}. {suggestion(name, known)}")
    stated = catalog.stated("suite", name)
    try:
        return _suite(name, stated)
    except InputError as error:
        raise InputError(f"suite/{name}.yaml: {error}") from None


def gpu_limit(key: str, value: Any) -> int:
    if not re.fullmatch(r"\d{1,12}", str(value), re.ASCII) or not 0 < int(value) <= MAX_COUNT:
        raise InputError(f"{key} takes one whole number above 0, not {str(value)[:40]!r}.")
    return int(value)


def _suite(name: str, stated: dict[str, Any]) -> Suite:
    _check_keys(stated, _SUITE_KEYS, "a suite")
    jobs, startup_min, limit = stated.get("jobs"), stated.get("startup_min", START_MIN), stated.get("max_gpus")
    if not isinstance(jobs, list) or not jobs:
        raise InputError("jobs must list at least one, such as `- {name: small, overrides: [model=tiny]}`.")
    entries = tuple(_entry(job, number) for number, job in enumerate(jobs[: MAX_JOBS + 1], start=1))
    names = [job for entry in entries for job in job_names(entry)]
    if len(names) > MAX_JOBS:
        raise InputError(f"it has more jobs than the limit of {MAX_JOBS}.")
    if twice := next((job for job in names if names.count(job) > 1), None):
        raise InputError(f"two jobs are named {twice}.")
    if type(startup_min) not in (int, float) or not 0 <= startup_min < 1e6:
        raise InputError("startup_min takes a number of minutes.")
    return Suite(
        name,
        entries,
        str(stated["description"]) if stated.get("description") else None,
        None if limit is None else gpu_limit("max_gpus", limit),
        float(startup_min),
        _texts(stated, "overrides"),
    )


def job_names(entry: Entry) -> list[str]:
    return [f"{entry.name}_{precision}" for precision in entry.precisions] or [entry.name]


def _entry(job: Any, number: int) -> Entry:
    if not isinstance(job, dict):
        raise InputError(f"job {number} must hold settings, such as `{{name: small, overrides: [model=tiny]}}`.")
    _check_keys(job, _JOB_KEYS, f"job {number}")
    if type(job.get("name")) not in (str, int) or not _NAME.fullmatch(name := str(job["name"])):
        raise InputError(f"job {number} needs a name of up to 64 letters, digits, dots, dashes and underscores.")
    if job.get("gpus") not in (None, "max", "node"):
        raise InputError(f"{name}: gpus is max or node. For a fixed count, put gpus=N among its overrides.")
    if type(first := job.get("first", False)) is not bool:
        raise InputError(f"{name}: first is true or false.")
    overrides, recipes, precisions = (_texts(job, key) for key in ("overrides", "recipes", "precisions"))
    if len(recipes) > MAX_JOBS:
        raise InputError(f"{name} has more recipes than the limit of {MAX_JOBS}.")
    sizes = {key: gpu_limit(f"{name}: {key}", job[key]) for key in ("min_gpus", "max_gpus") if key in job}
    return Entry(name, overrides, recipes, job.get("gpus"), precisions, first, **sizes)


def _check_keys(stated: dict[Any, Any], known: Collection[str], owner: str) -> None:
    if unknown := [str(key) for key in stated if key not in known]:
        raise InputError(f"{owner} has no key {unknown[0][:60]}. {suggestion(unknown[0], known)}")


def _texts(stated: dict[str, Any], key: str) -> tuple[str, ...]:
    values = stated.get(key) or []
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        example = "[model=tiny, train.steps=5]" if key == "overrides" else "[A, B]"
        raise InputError(f"{key} takes a list of texts, such as {example}.")
    return tuple(values)
