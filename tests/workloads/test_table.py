import dataclasses
import json
from pathlib import Path

import pytest

from harness.config.compose import compose_jobs
from harness.config.paths import CONF_DIR
from harness.config.workloads import OWN_SERVER, SERVER
from harness.results.store import Store
from harness.session.storing import begin_result
from harness.session.submission import Submission, job_document
from harness.workloads import events
from harness.workloads.goodput import events as logged
from harness.workloads.table import WORKLOADS, workload_of
from tests.support.specs import refusal, spec

RELEASED = Path(__file__).parents[1] / "released/00fbfea/store"


def test_every_workload_has_its_file_its_entry_point_and_its_outcome():
    assert {row.settings.name for row in WORKLOADS} == {path.stem for path in CONF_DIR.glob("workload/*.yaml")}
    assert all(callable(row.load_entry()) and callable(row.load_outcome()) for row in WORKLOADS)


def test_a_stored_run_of_each_workload_finds_its_row_and_has_its_headline_metrics():
    measured = [result for result in Store(RELEASED).list().results if result.basis == "measured"]
    started = workload_of({"workload": {"name": "inference"}, "infer": {"serve": "vllm"}})  # it came after that store
    tuning = workload_of({"workload": {"name": "finetune"}})  # as did this
    assert {workload_of(result.config) for result in measured} == set(WORKLOADS) - {started, tuning}
    assert started.settings is OWN_SERVER and dataclasses.replace(started, settings=SERVER) in WORKLOADS
    for result in measured:
        assert set(workload_of(result.config).headline) <= set(result.metrics), result.id


def test_the_system_benchmark_is_chosen_like_any_workload_and_takes_no_model():
    (job,) = compose_jobs(["workload=bench", "gpus=2"], here=False)
    assert workload_of(job.config).load_outcome().__name__ == "BenchOutcome"
    assert "model" not in begin_result(job.spec).config
    assert "model would do nothing" in refusal("workload=bench", "model=tiny")
    assert "Did you mean bench?" in refusal("workload.name=benc")


def test_a_job_that_was_queued_with_the_bench_flag_is_the_system_benchmark(tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(job_document(spec()) | {"bench": True}))
    assert begin_result(Submission.open(tmp_path).spec).workload == "bench"


@pytest.mark.parametrize("bench", [False, True])
def test_the_released_calls_take_their_flag_and_their_dictionaries(bench):
    from harness.launch.ranks import Ending
    from harness.workloads import session

    outcome, result = session.new_outcome(spec(), bench), session.begin_result(spec(), bench, "id")
    outcome.take({"kind": "failure", "failure": {"rank": 0, "status": "failed", "message": "lost"}})
    outcome.complete(result, Ending())
    assert (result.id, result.workload, result.error) == ("id", "bench" if bench else "pretrain", "rank 0: lost")


def test_typed_events_write_the_lines_of_a_released_log_again():
    class Lines(list):
        def send(self, kind, **fields):
            self.append({"kind": kind} | fields)

    kinds = [kind for kind in vars(logged).values() if getattr(kind, "__module__", "") == logged.__name__]
    lines = [json.loads(line) for path in RELEASED.glob("*/events/*") for line in path.read_text().splitlines()]
    assert len(lines) > 20
    for line in lines:
        events.decode(line, among=[*kinds, events.SystemFound, events.Failed]).send(again := Lines())
        assert line.items() <= ({"at": line["at"]} | again[0]).items()
