"""The session's functions as released, with a `bench` flag beside the Spec."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.compat import outcomes
from harness.config.spec import Spec
from harness.config.workloads import BENCH, with_bench_flag
from harness.results.record import Result
from harness.results.store import RunFolder, Store
from harness.session import job, storing, submission
from harness.session.progress import Watcher
from harness.workloads.outcomes.base import Outcome


def begin_result(spec: Spec, bench: bool, run_id: str | None = None) -> Result:
    return storing.begin_result(with_bench_flag(spec, bench), run_id)


def new_outcome(spec: Spec, bench: bool, run_folder: Path = Path()) -> Outcome:
    if bench:
        return outcomes.BenchOutcome(spec)
    if spec.recovers:
        return outcomes.GoodputOutcome(spec, run_folder=run_folder)
    return outcomes.InferenceOutcome(spec) if spec.serves else outcomes.Outcome(spec)


def run_job(
    spec: Spec,
    store: Store,
    watcher: Watcher,
    bench: bool = False,
    folder: RunFolder | None = None,
    started: float | None = None,
) -> Result:
    return job.run_job(with_bench_flag(spec, bench), store, watcher, folder, started)


def follow_job(spec: Spec, watcher: Watcher, bench: bool = False, run_folder: Path | None = None) -> bool:
    return job.follow_job(with_bench_flag(spec, bench), watcher, run_folder)


def job_document(spec: Spec, bench: bool) -> dict[str, Any]:
    return submission.job_document(with_bench_flag(spec, bench))


@dataclass(frozen=True)
class Submission(submission.Submission):
    bench: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "spec", with_bench_flag(self.spec, self.bench))

    @classmethod
    def open(cls, path: Path) -> "Submission":
        opened = submission.Submission.open(path)
        return cls(opened.folder, opened.spec, opened.spec.workload.name == BENCH)
