"""What a suite meant to run, kept in the store so that a report can say what did not.

There is one record for each suite and label. A run is an attempt at a job when it carries all three names.
"""

import dataclasses
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.config.errors import InputError
from harness.config.stored import up_to_date
from harness.results.record import Result
from harness.results.store import Store, write_whole

SUITES = ".suites"
_IDENTITY = (
    "workload", "recipe", "model", "model.layers", "precision", "hardware", "gpus", "smoke", "train.seq_len",
    "finetune.method", "finetune.rank", "finetune.targets",
)  # fmt: skip
JobKey = tuple[str, str | None, str]  # the suite, the label and the job


@dataclass(frozen=True)
class MeantJob:
    config: dict[str, Any]
    replaced: list[str] = field(default_factory=list)  # attempts that no longer count, since the job began anew
    refusal: str | None = None  # why it could not be sent

    def counts(self, run: Result) -> bool:
        """A run of another size or model is no attempt at the job as it is now. Tuning does not matter."""
        meant = Result(id="", workload="", started_at="", config=self.config)
        return run.id not in self.replaced and all(run.setting(key) == meant.setting(key) for key in _IDENTITY)


@dataclass(frozen=True)
class SuiteRecord:
    suite: str
    label: str | None
    written_at: str
    jobs: dict[str, MeantJob]
    left_out: dict[str, str]
    description: str | None = None
    place: dict[str, Any] = field(default_factory=dict)  # the `cluster.` settings that say whose nodes it went to

    def path(self, store: Store) -> Path:
        return store.root / SUITES / f"{hashlib.sha256(ascii([self.suite, self.label]).encode()).hexdigest()[:20]}.json"

    def write(self, store: Store) -> None:
        try:
            (store.root / SUITES).mkdir(parents=True, exist_ok=True)
            write_whole(self.path(store), json.dumps(dataclasses.asdict(self)) + "\n")
        except OSError as error:
            raise InputError(f"store: cannot write in {store.root}: {error.strerror}.") from None

    def with_label(self, label: str | None) -> "SuiteRecord":
        jobs = {name: dataclasses.replace(job, config=job.config | {"label": label}) for name, job in self.jobs.items()}
        return dataclasses.replace(self, label=label, jobs=jobs)

    def attempts(self, runs: Iterable[Result]) -> dict[str, list[Result]]:
        """Those that count for each of its jobs, oldest first."""
        found = attempts_by_job(runs)
        return {
            name: [run for run in found.get((self.suite, self.label, name), ()) if job.counts(run)]
            for name, job in self.jobs.items()
        }


def suite_records(store: Store) -> list[SuiteRecord]:
    """A damaged record is an error: without it, a job that never ran would not be missed."""
    records = []
    for path in sorted((store.root / SUITES).glob("[!.]*.json")):
        try:
            records.append(_record(json.loads(path.read_bytes())))
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(f"cannot read the suite record {path}. Delete it, and submit that suite again.") from None
    return records


def job_key(run: Result) -> JobKey | None:
    """A rehearsal or a plan is no attempt."""
    suite, label, job = (run.config.get(key) for key in ("suite", "label", "suite_job"))
    if run.basis in ("measured", "imported") and type(suite) is type(job) is str and isinstance(label, str | None):
        return str(suite), label, str(job)
    return None


def attempts_by_job(runs: Iterable[Result]) -> dict[JobKey, list[Result]]:
    """Oldest first. An id has the time of submission, and `started_at` may be hours later."""
    found = defaultdict(list)
    for run in runs:
        if key := job_key(run):
            found[key].append(run)
    return {key: sorted(each, key=lambda run: (run.id[:15], run.started_at)) for key, each in found.items()}


def _record(document: dict[str, Any]) -> SuiteRecord:
    jobs = {
        name: MeantJob(up_to_date(job["config"]), list(job["replaced"]), job["refusal"])
        for name, job in document["jobs"].items()
    }
    if not all(type(job.config["workload"]["name"]) is str for job in jobs.values()):
        raise ValueError("a job has no workload")
    names = (str(document["suite"]), document["label"], str(document["written_at"]))
    return SuiteRecord(*names, jobs, dict(document["left_out"]), document["description"], dict(document["place"]))
