"""Deletes and relabels the runs of a store. It works on folders, since a copied result's id may name another's."""

import contextlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from harness.api.queue import unfinished_jobs
from harness.api.stores import PREVIOUS, find_run
from harness.config.errors import InputError
from harness.config.secrets import refuse_secrets
from harness.launch.sbatch import JOB_FILE
from harness.results.query import is_filter, select
from harness.results.record import Result, UnreadableResult
from harness.results.store import LOG_FILE, ON_KUBERNETES, RESULT_FILE, SUBMITTED, Store, read_result, write_whole
from harness.results.suite_record import SuiteRecord, attempts_by_job, suite_records

_CONFIG_FILE = "config.yaml"
_MARKS_OF_A_RUN = (RESULT_FILE, LOG_FILE, _CONFIG_FILE)


class Stored(NamedTuple):
    folder: Path  # directly in the store
    result: Result | None
    problem: str | None = None  # why it has no result


def chosen_runs(store: Store, words: Sequence[str]) -> list[Stored]:
    """The runs named, or else all, that pass the filters. No filter reaches a folder without a result."""
    if not words:
        raise InputError("name the runs, or give filters such as label=old or 'started_at<2026-12'.")
    filters = [word for word in words if is_filter(word) and not os.path.exists(word)]  # noqa: PTH110 (any text)
    named = [_folder_named(store, word) for word in words if word not in filters]
    runs = [_read(folder) for folder in dict.fromkeys(named or store.folders())]
    if not filters:
        return runs
    passing = set(map(id, select([run.result for run in runs if run.result], filters)))
    return [run for run in runs if id(run.result) in passing]


def check_removal(runs: Sequence[Stored], force: bool) -> None:
    for folder, _, problem in (run for run in runs if not run.result):
        submitted = any(path.exists() for path in (folder / JOB_FILE, *_scheduler_records(folder)))
        if not submitted and any(folder.glob("*")) and not any((folder / name).exists() for name in _MARKS_OF_A_RUN):
            raise InputError(f"{folder} is not a run's folder, so it is left alone.")
        if force:
            continue
        if submitted and not (folder / RESULT_FILE).exists():
            way_out = "Cancel it first, or add --force, which does not stop the job"
            raise InputError(f"{folder.name} is submitted and has no result yet. {way_out}.")
        raise InputError(f"{folder.name}: {problem}. Add --force to delete it anyway.")


def size_bytes(run: Stored) -> int:
    """What deleting it frees. A link is not followed."""
    total = 0
    for parent, _, names in () if run.folder.is_symlink() else os.walk(run.folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total


def remove_runs(store: Store, runs: Sequence[Stored]) -> None:
    records = _records_within(store, [run.folder.name for run in runs])
    for run in runs:
        remove(run)
    for record in records:
        record.path(store).unlink(missing_ok=True)


def remove(run: Stored) -> None:
    """The result goes last, so that the same command finishes a removal that was cut short."""
    folder = run.folder
    if run.result and folder.exists() and not (folder / RESULT_FILE).exists():
        raise InputError(f"{folder.name} was requeued since it was listed, so it is left alone.")
    try:
        if folder.is_symlink():
            folder.unlink()
        elif folder.exists():
            for path in sorted(folder.iterdir(), key=lambda path: path.name == RESULT_FILE):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            folder.rmdir()
        for record in _scheduler_records(folder):
            record.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot delete {folder}: {error.strerror}.") from None


def check_label(runs: Sequence[Stored], label: str | None) -> None:
    if label is not None and not label.strip():
        raise InputError("the label is empty. To take a label off, use --remove.")
    refuse_secrets({"label": label})
    for folder, result, problem in runs:
        if not result:
            raise InputError(f"cannot label {folder.name}: {problem}.")
        if folder.is_symlink() or (folder / RESULT_FILE).is_symlink():
            raise InputError(f"{folder.name} is a link. Label the run in the store that holds it.")


def relabel_runs(store: Store, runs: Sequence[Stored], label: str | None) -> None:
    """A suite that the new label already has keeps its own record."""
    records = _records_within(store, [run.folder.name for run in runs])
    for run in runs:
        relabel(run, label)
    for record in (record for record in records if record.label != label):
        if not (moved := record.with_label(label)).path(store).exists():
            moved.write(store)
        record.path(store).unlink(missing_ok=True)


def relabel(run: Stored, label: str | None) -> None:
    """Edits the document and not a Result, which would drop the fields that this version does not know."""
    path, config = run.folder / RESULT_FILE, run.folder / _CONFIG_FILE
    try:
        document = json.loads(path.read_bytes())
        if document["config"].get("label") == label:
            return
        document["config"]["label"] = label
        write_whole(path, json.dumps(document, allow_nan=False) + "\n", keep_mode=True)
        if config.is_file() and not config.is_symlink():
            write_whole(config, yaml.safe_dump(document["config"], sort_keys=False), keep_mode=True)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot label {run.folder}: {getattr(error, 'strerror', error)}.") from None


def _scheduler_records(folder: Path) -> list[Path]:
    return [folder.parent / records / folder.name for records in (SUBMITTED, ON_KUBERNETES)]


def _read(folder: Path) -> Stored:
    try:
        return Stored(folder, read_result(folder / RESULT_FILE))
    except UnreadableResult as error:
        return Stored(folder, None, str(error))


def _folder_named(store: Store, word: str) -> Path:
    if word in ("latest", PREVIOUS):
        result = find_run(store, word)
        holders = (folder for folder in (store.root / result.id, *store.folders()) if _read(folder).result == result)
        path = next(holders, Path(word)) / RESULT_FILE
    elif word in store.awaited:  # a Kubernetes job's folder may be on a volume that is out of sight
        path = store.root / word / RESULT_FILE
    else:
        path = store.locate(word)
    folder = path.absolute().parent
    inside = path.name == RESULT_FILE and folder.parent.resolve() == store.root.resolve()
    if not inside or folder.name.startswith("."):  # ".." and the store's own folders
        raise InputError(f"{word} is not a run in {store.root}. Name another store with --store.")
    return store.root / folder.name


def _records_within(store: Store, run_ids: Collection[str]) -> list[SuiteRecord]:
    """Those whose every attempt is among these runs. Such a record is deleted or relabelled with them."""
    if not (records := suite_records(store)):
        return []
    waiting = [job.run for job in unfinished_jobs(store).jobs if not job.over]
    attempts = attempts_by_job([*store.list(brief=True).results, *waiting])
    ids: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for (suite, label, _), runs in attempts.items():
        ids[suite, label] |= {run.id for run in runs}
    return [each for each in records if set() < ids[each.suite, each.label] <= set(run_ids)]
