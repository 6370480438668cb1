"""Searches through the real command: against a server on loopback, in process, and with made-up runs for its faults."""

import json
import resource
import signal
import threading
import time

import pytest

import harness
from harness.api import running
from harness.cli.main import main
from harness.config.errors import InputError
from harness.explorer.points import inference_points
from harness.explorer.runs import Shared, read_run
from harness.metrics.latency import Timing, cost_metrics, inference_metrics
from harness.metrics.readings import Missing
from harness.results.load_curves import curves_among, highest_within_limits, keeps_limits, load_of
from harness.results.record import Result
from harness.results.store import Store
from harness.session.storing import save_result
from tests.support.openai_server import Server, answer

NOWHERE = "infer.endpoint=http://127.0.0.1:1/v1"  # for made-up runs, which open no connection
SEARCH = ("infer.search=true", "infer.input_len=16", "infer.output_len=4")


@pytest.fixture(autouse=True)
def sigterm_as_it_was():
    before = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, before)


@pytest.fixture
def made_up(monkeypatch):
    """Runs keep the limits up to `limit`, a number or a function of the job. `spoil(result, load)` may change each."""

    def install(limit, spoil=lambda result, load: None):
        def run(job, store, *_, **__):
            infer, result = job.infer, Result.begin(job.to_dict())
            load = infer.rate or infer.concurrency
            ttft_s = 0.1 if load <= (limit(job) if callable(limit) else limit) else 9.0
            timing = Timing(0.0, 4, chunks_s=[ttft_s, ttft_s + 0.03], input_tokens=16, output_tokens=4)
            metrics = inference_metrics([timing] * min(infer.requests, 600), infer, job.gpus)
            metrics["energy_j"] = Missing("made up")
            result.record(metrics | cost_metrics(metrics, job.gpus, job.budget.usd_per_gpu_hour))
            spoil(result, load)
            save_result(store.create(result.id), result)
            return result

        monkeypatch.setattr(running, "_run_against_server", run)
        monkeypatch.setattr(running, "run_job", run)

    return install


def searched(capsys, *words, status=0):
    assert main(["run", *SEARCH, *words, "--json"]) == status
    points = json.loads(capsys.readouterr().out)
    assert len(points) <= 10
    return points, points[-1]["method"]["search"]["answer"]


def curve_loads(store):
    found = map(highest_within_limits, curves_among(Store(store).list().results))
    return [best and load_of(best) for best in found]


class SixteenSlots:
    """Answers 429 past 16 requests at once. It answers a batch only when no more come, so that none is missed."""

    def __init__(self):
        self.lock, self.held, self.last_s = threading.Lock(), 0, 0.0

    def __call__(self, request):
        with self.lock:
            self.last_s = time.monotonic()
            if self.held == 16:
                return 429, {"error": "full"}
            self.held += 1
        while time.monotonic() - self.last_s < (0.2 if self.held > 8 else 0.03):
            time.sleep(0.01)
        with self.lock:
            self.held -= 1
        return answer(request)


def test_a_server_with_sixteen_slots(capsys, store):
    with Server(SixteenSlots()) as server:
        roomy = ("infer.ttft_limit_ms=6e4", "infer.tpot_limit_ms=6e4")
        points, found = searched(capsys, f"infer.endpoint={server.url}", *roomy)
        assert found.items() >= {"outcome": "found", "confirmed": True}.items() and found["load"] in (15, 16)
        assert [Store(store).find(point["id"]).to_dict() for point in points] == points
        for number, point in enumerate(points, start=1):
            infer, place = point["config"]["infer"], point["method"]["search"]
            assert not infer["search"] and infer["requests"] >= 3 * infer["concurrency"]
            assert (place["point"], place["load"]) == (number, infer["concurrency"])
        assert curve_loads(store) == [found["load"]]
        assert main(["show", "latest"]) == 0 and found["text"] in capsys.readouterr().out
        assert main(["rerun", points[0]["id"], "--json"]) == 0
    assert "search" not in json.loads(capsys.readouterr().out.splitlines()[-1])["method"]


def test_in_process_the_highest_load_tried_is_a_lower_bound():
    words = ("model=tiny", "device=cpu", "infer.ttft_limit_ms=9e5", "infer.tpot_limit_ms=9e5", "infer.search_max=2")
    points = harness.sweep(*SEARCH, *words, "infer.concurrency=2")
    found = points[-1].method["search"]["answer"]
    assert (found["outcome"], found["load"], found["runs"]) == ("lower_bound", 2, [point.id for point in points])
    assert "raise infer.search_max" in found["text"] and len(points) == 2


def test_a_rate_keeps_its_window_and_its_cap(made_up, capsys, store):
    made_up(13)
    points, found = searched(capsys, NOWHERE, "infer.rate=40", "infer.requests=200", "infer.concurrency=50")
    assert found["outcome"] == "found" and 13 / 1.1 <= found["load"] <= 13 and curve_loads(store) == [found["load"]]
    for infer in (point["config"]["infer"] for point in points):
        assert infer["concurrency"] == 50 and infer["requests"] == pytest.approx(5 * infer["rate"], abs=1)


def test_a_rate_lasts_for_three_of_its_answers(made_up, capsys):
    made_up(100, lambda result, load: result.metrics["e2e_ms"].update(p50=40_000))
    points, _ = searched(capsys, NOWHERE, "infer.rate=1")
    assert all(each["config"]["infer"]["requests"] >= 120 * each["config"]["infer"]["rate"] - 1 for each in points[1:])


def test_stated_requests_are_the_least_of_a_point(made_up, capsys):
    made_up(50)
    for infer in (point["config"]["infer"] for point in searched(capsys, NOWHERE, "infer.requests=100")[0]):
        assert infer["requests"] == max(100, 3 * infer["concurrency"])


def test_conversations_and_durations_fill_every_point(made_up, capsys):
    made_up(50)
    for infer in (
        each["config"]["infer"] for each in searched(capsys, NOWHERE, "infer.turns=3", "infer.requests=30")[0]
    ):
        assert infer["requests"] == max(30, 9 * infer["concurrency"])
    points, _ = searched(capsys, NOWHERE, "infer.turns=2", "infer.rate=4", "infer.duration_s=10")
    for infer in (point["config"]["infer"] for point in points):
        assert 0 <= infer["requests"] - 10 * infer["rate"] < 2


def test_a_short_dataset_bounds_the_search_and_its_repeats_are_named(made_up, capsys, tmp_path):
    (path := tmp_path / "prompts.txt").write_text("".join(f"prompt {number}\n" for number in range(40)))
    made_up(999)
    assert main(["run", NOWHERE, "infer.search=true", f"infer.dataset={path}", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)[-1]["method"]["search"]["answer"]
    assert (found["outcome"], found["load"]) == ("lower_bound", 38)
    assert "can never fill" in found["text"] and "prefix cache" in found["text"]


def test_even_the_lowest_load_misses(made_up, capsys):
    made_up(0)
    points, found = searched(capsys, NOWHERE, "infer.concurrency=64")
    assert (found["outcome"], found["load"], found["missed"]) == ("none", None, 1)
    assert "even the lowest, 1, misses" in found["text"] and points[-1]["config"]["infer"]["requests"] == 8


def test_repeats_that_all_fail_leave_a_bracket(made_up, capsys, store):
    seen = set()

    def second_time(result, load):
        result.metrics["within_limits_share"] *= load not in seen
        seen.add(load)

    made_up(300, second_time)
    points, found = searched(capsys, NOWHERE)
    assert (found["outcome"], found["confirmed"], len(points)) == ("bracketed", False, 10)
    assert "No repeat confirmed" in found["text"] and curve_loads(store) == [found["load"]]


def test_running_out_of_memory_bounds_the_search_and_does_not_fail_it(made_up, capsys):
    made_up(9999, lambda result, load: load > 40 and vars(result).update(status="oom", error="CUDA", metrics={}))
    _, found = searched(capsys, "model=tiny", "device=cpu")
    assert (found["outcome"], found["load"], found["missed"]) == ("lower_bound", 38, None)
    assert "ran out of memory" in found["text"]


def test_no_point_is_past_the_memory_or_the_open_files(made_up, capsys, monkeypatch):
    made_up(9999)
    monkeypatch.setattr("harness.api.searching.max_concurrency", lambda spec: 77)
    _, found = searched(capsys, "model=tiny", "device=cpu")
    assert (found["outcome"], found["load"]) == ("lower_bound", 77) and "KV cache" in found["text"]
    points, _ = searched(capsys, "model=tiny", "device=cpu", "infer.rate=5", "infer.search_max=9")
    assert {point["config"]["infer"]["concurrency"] for point in points} == {77}
    monkeypatch.setattr(resource, "getrlimit", lambda _: (228, 228))
    _, found = searched(capsys, NOWHERE)
    assert (found["outcome"], found["load"]) == ("lower_bound", 100) and "open files" in found["text"]


@pytest.mark.parametrize(("lag_ms", "outcome"), [(8, "found"), (900, "lower_bound")])
def test_a_miss_that_a_late_client_could_explain_is_not_the_servers(lag_ms, outcome, made_up, capsys):
    def late(result, load):
        result.flags.append("client_limited")
        result.metrics |= {"client_lag_ms": {"p99": lag_ms}, "client_busy_share": 0.5}

    made_up(16, late)
    _, found = searched(capsys, NOWHERE)
    assert found["outcome"] == outcome and found["load"] in (15, 16)


@pytest.mark.parametrize(
    ("outcome", "change"),
    [
        ("failed", {"status": "failed", "error": "the server died"}),
        ("interrupted", {"status": "interrupted", "error": "stopped by SIGINT"}),
        ("unknown", {"metrics": {"requests_ok": 9}, "missing": {"within_limits_share": "no token counts"}}),
    ],
)
def test_a_point_without_a_verdict_ends_the_search_without_an_answer(outcome, change, made_up, capsys):
    made_up(99, lambda result, load: load > 1 and vars(result).update(change))
    points, found = searched(capsys, NOWHERE, "-m", "seed=1,2", status=1)
    assert (found["outcome"], found["load"]) == (outcome, None) and "1 had kept the limits" in found["text"]
    assert len(points) == (2 if outcome == "interrupted" else 4)


def test_ctrl_c_between_points_keeps_them_and_ends_the_sweep(made_up, capsys):
    def press(result, load):
        if load > 1:
            raise KeyboardInterrupt

    made_up(99, press)
    points, found = searched(capsys, NOWHERE, "-m", "seed=1,2", status=1)
    assert (len(points), found["outcome"]) == (1, "interrupted")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run infer.search=true repeats=2", "repeats its own answer"),
        ("run infer.search=true infer.trace=trace.jsonl", "infer.trace"),
        ("run infer.search=true infer.concurrency=8 infer.search_max=4", "where the search starts"),
        ("run infer.search=true infer.search_max=4.5", "whole concurrency"),
        ("run infer.search_max=4", "needs infer.search=true"),
        ("run infer.search=true suite=smoke", "suite"),
        ("plan infer.search=true", "for `harness run`"),
        ("rehearse infer.search=true", "for `harness run`"),
        ("submit slurm infer.search=true --dry-run", "batch script"),
    ],
)
def test_refusals(words, said, capsys, store):
    assert main(words.split()) == 2
    assert said in capsys.readouterr().err and not store.exists()


def test_refusals_of_one_result_and_of_a_launcher(monkeypatch, capsys):
    with pytest.raises(InputError, match=r"Call harness\.sweep"):
        harness.run("infer.search=true")
    for name, value in {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1, "LOCAL_WORLD_SIZE": 1}.items():
        monkeypatch.setenv(name, str(value))
    assert main(["run", "infer.search=true", "device=cpu"]) == 2
    assert "infer.search cannot run under" in capsys.readouterr().err


@pytest.mark.parametrize("loads", ["infer.search=true", "infer.concurrency=8,16,32,64"])
def test_a_sweep_ends_with_one_ranked_table(loads, made_up, capsys):
    made_up(lambda job: {"bf16": 16, "fp8cs": 32, "nvfp4": 0}[job.declared["precision"]["name"]])
    words = ["-m", "precision=bf16,fp8cs,nvfp4", loads, "gpus=1", "budget.usd_per_gpu_hour=2"]
    assert main(["run", NOWHERE, *words]) == 0
    table = capsys.readouterr().out.partition("at its highest load within the limits\n")[2].splitlines()
    assert [row.split()[:2] for row in table[1:4]] == [["1", "fp8cs"], ["2", "bf16"], ["-", "nvfp4"]]
    assert table[1].split()[6:8] == ["unknown", "throughput,dollars"] and "keeps the limits" in table[3]


def test_the_dashboard_draws_each_search_as_a_curve_with_its_answer(made_up, capsys, store, monkeypatch):
    monkeypatch.setattr("harness.api.searching.max_concurrency", lambda spec: 300)  # caps only the higher rates
    answers = []
    for limit in (13, 40):
        made_up(limit)
        answers.append(searched(capsys, "model=tiny", "device=cpu", "infer.rate=4")[1]["load"])
    curves = {}
    for point in inference_points(read_run(result, Shared()) for result in Store(store).list().results):
        curves.setdefault(point.row["curve"], []).append(point)
    kept = [[p for p in curve if all(keeps_limits(run.result) for run in p.at_load)] for curve in curves.values()]
    assert [load_of(max(points, key=lambda p: p.row["rank"]).runs[0].result) for points in kept] == answers


def test_a_rerun_can_search_from_a_stored_point(made_up, capsys):
    made_up(20)
    assert main(["run", NOWHERE, "infer.rate=4"]) == 0
    capsys.readouterr()
    assert main(["rerun", "latest", "--trust", "infer.search=true", "--json"]) == 0
    points = json.loads(capsys.readouterr().out)
    assert 20 / 1.1 <= points[-1]["method"]["search"]["answer"]["load"] <= 20
    assert all(point["config"]["infer"]["concurrency"] == point["config"]["infer"]["requests"] for point in points)
