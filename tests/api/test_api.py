"""The Python API, as a script, a thread and a notebook call it."""

import asyncio
import csv
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from omegaconf import Container

import harness
from harness.results.export import to_csv, to_json
from tests.support.openai_server import Server
from tests.support.programs import run

RELEASED = Path(__file__).parents[1] / "released/00fbfea/store"
REQUESTS = ("infer.input_len=16", "infer.output_len=4", "infer.requests=3")
IN_A_THREAD = """
import json, os, signal, sys
from concurrent.futures import ThreadPoolExecutor
import harness

def surroundings():
    return dict(os.environ), os.getcwd(), signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)

lazy, before = "hydra" not in sys.modules, surroundings()
job = ["train.steps=3", "train.seq_len=16", "env.NCCL_DEBUG=WARN"]
result = ThreadPoolExecutor().submit(harness.run, *job, store=sys.argv[1]).result()
harness.compare(result, "latest", store=sys.argv[1]), harness.plan("model=llama31_8b", "hardware=h100")
losses = len(result.metrics["losses"])
print(json.dumps([result.id, result.status, losses, lazy, before == surroundings(), "torch" in sys.modules]))
"""


@pytest.fixture
def trained():
    result = next(result for result in harness.Store(RELEASED).list().results if result.setting("label") == "pretrain")
    result.metrics["tokens_per_s_ci95"] = [result.metrics["tokens_per_s"] * bound for bound in (0.99, 1.01)]
    return result


def slower(result, share):
    other = harness.Result.from_dict(json.loads(json.dumps(result.to_dict())) | {"id": "slower"})
    for name in ("tokens_per_s", "tokens_per_s_per_gpu"):
        other.metrics[name] *= share
    other.metrics["tokens_per_s_ci95"] = [rate * share for rate in other.metrics["tokens_per_s_ci95"]]
    return other


def test_a_run_in_a_thread_is_silent_and_leaves_its_caller_as_it_was(tmp_path):
    done = run([sys.executable, "-c", IN_A_THREAD, tmp_path / "own"])
    run_id, *seen = json.loads(done.stdout)
    assert (seen, done.stderr) == (["ok", 3, True, True, False], "")
    assert harness.Store(tmp_path / "own").find("latest").id == run_id


def test_a_server_is_swept_from_a_running_event_loop_and_a_refused_point_is_a_result(capfd):
    async def cell(url):
        return harness.sweep(f"infer.endpoint={url}", *REQUESTS, "infer.concurrency=1,-1", "repeats=2")

    with Server() as server:
        results = asyncio.run(cell(server.url))
    assert [(r.status, r.metrics.get("output_tokens")) for r in results] == [("ok", 12), ("ok", 12), ("failed", None)]
    assert harness.Store().list().results == results and capfd.readouterr() == ("", "")


def test_a_failed_run_is_a_result_and_the_log_tells_of_it():
    with Server(lambda _: (500, {})) as server:
        result = harness.run(f"infer.endpoint={server.url}", *REQUESTS, log=(lines := []).append)
    assert result.status == "failed" and f"failed: {result.error}" in lines


def test_an_interrupt_ends_a_sweep_with_the_run_that_it_stopped():
    def interrupt(line):
        if line.startswith("warming up"):
            signal.raise_signal(signal.SIGINT)  # on the client's thread, as the kernel may choose

    with Server(lambda _: [60.0]) as server:
        results = harness.sweep(f"infer.endpoint={server.url}", *REQUESTS, "seed=1,2", log=interrupt)
    assert [result.status for result in results] == ["interrupted"]


def test_threads_compose_side_by_side():
    resolve, layers = Container._resolve_interpolation_from_parse_tree, range(1, 5)
    with ThreadPoolExecutor(4) as pool:
        plans = pool.map(lambda n: harness.plan("model=tiny", f"model.layers={n}", "seed=${model.layers}"), layers)
    assert [plan.config["seed"] for plan in plans] == list(layers)
    assert Container._resolve_interpolation_from_parse_tree is resolve


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: harness.run("model=tinny"), "Did you mean tiny?"),
        (lambda: harness.run(["model=tiny"]), "not list"),
        (lambda: harness.run("seed=1,2"), "harness.sweep"),
        (lambda: harness.run("repeats=2"), "Call harness.sweep"),
        (lambda: harness.run(store=7), "store takes a path, not int"),
        (lambda: harness.plan("workload=bench"), "no model to plan"),
        (lambda: harness.plan(search=True, limit=0), "1 or more"),
        (lambda: harness.compare([], "latest"), "side A has no runs"),
        (lambda: harness.compare("a", "b", fail_below=5), "such as 5%"),
        (lambda: harness.import_results("no-such.log"), "no-such.log"),
    ],
)
def test_bad_input_raises_and_stores_nothing(call, said, store):
    with pytest.raises(harness.InputError, match=said):
        call()
    assert not store.exists()


def test_under_a_launcher_every_task_is_told_what_to_do(monkeypatch):
    for name, value in {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(harness.InputError, match="Start it once with gpus=2"):
        harness.run()


def test_a_swept_plan_is_a_list():
    plans = harness.plan("model=llama31_8b", "hardware=h100", "gpus=8,-8", sweep=True)
    assert [(p.basis, p.status) for p in plans] == [("projected", "ok"), ("projected", "failed")]
    assert plans[0].row()["params_total"] == 8_030_261_248


def test_a_gate_fails_a_fall_and_never_passes_what_it_cannot_check(trained):
    compared = harness.compare(trained, [slower(trained, 0.1)], fail_below="5%")
    assert (compared.regression, compared.metrics["speed_ratio"]) == (True, pytest.approx(0.1))
    assert harness.compare(trained, slower(trained, 1), fail_below="5%").regression is False
    assert harness.compare([trained, trained], slower(trained, 1)).to_dict()["a_ids"] == [trained.id]
    (failed := slower(trained, 1)).status = "oom"
    with pytest.raises(harness.InputError, match="slower ended as oom"):
        harness.compare(trained, failed, fail_below="5%")


def test_an_import_is_stored_and_its_row_has_the_columns_of_the_csv_export(trained, tmp_path, capfd):
    (tmp_path / "sent.json").write_text(to_json([trained]))
    (result,) = harness.import_results(tmp_path / "sent.json", store=(store := harness.Store(tmp_path / "own")))
    assert store.find("latest") == result and capfd.readouterr() == ("", "")
    row = result.row()
    assert list(row) == next(csv.reader(to_csv([result]).splitlines()))
    assert (row["model"], row["train.steps"], row["last_loss"]) == ("tiny", 8, trained.metrics["losses"][-1])
