"""Whole runs against a server on loopback. Times are checked only from below, which load cannot break."""

import csv
import itertools
import json
import os
import signal
import socket
import threading

import pytest

from harness.config.errors import InputError
from harness.config.server import ServerSpec
from harness.config.spec import InferSpec
from harness.results.store import Store
from harness.session.server import run_server_job
from harness.workloads.server.audit import audit_client
from harness.workloads.server.lag import LagMeter
from tests.support.openai_server import DONE, HANG_UP, PROBE_TOKENS, Server, answer, event, prompt_of, text, usage
from tests.support.tokenizer import save_tokenizer


def run(url, tokenizer=None, **settings):
    infer = InferSpec(endpoint=url, **{"input_len": 40, "output_len": 8, "requests": 5, "warmup": 0} | settings)
    return run_server_job(ServerSpec(infer=infer, tokenizer=tokenizer), Store(), print)


def against(respond, **settings):
    with Server(respond) as server:
        return run(server.url, **settings), server


def after_the_probes(respond):
    return lambda request: answer(request) if request["max_tokens"] == PROBE_TOKENS else respond(request)


@pytest.fixture
def tokenizer(tmp_path):
    save_tokenizer(tmp_path / "tokenizer")
    return str(tmp_path / "tokenizer")


def test_prompts_are_sized_by_the_servers_own_count():
    def templated(request):
        return answer(request, counted=30 + 2 * len(prompt_of(request).split()))

    result, server = against(templated, api="chat", input_len=200, warmup=2)
    assert (result.metrics["input_len_mean"], result.metrics["output_tokens"]) == (200, 40)
    assert [request["max_tokens"] for request in server.requests].count(8) == 7
    assert server.requests[-1].items() >= {"ignore_eos": True, "min_tokens": 8, "model": "served"}.items()


def test_a_tokenizer_gives_token_ids(tokenizer):
    result, server = against(answer, tokenizer=tokenizer)
    assert (result.method["prompts"], result.metrics["input_len_mean"]) == ("token ids", 40)
    assert len(server.requests[-1]["prompt"]) == 39


def test_rejected_extensions_are_dropped_and_recorded(tokenizer):
    def strict(request):
        unknown = {"ignore_eos", "min_tokens"} & set(request) or isinstance(request["prompt"], list)
        return (422, {"detail": "Unexpected fields"}) if unknown else answer(request, tokens=3, counted=40)

    result, _ = against(strict, tokenizer=tokenizer)
    assert result.method["extensions_sent"] == ["stream_options"]
    assert list(result.method["extensions_rejected"]) == ["ignore_eos", "min_tokens", "token_ids"]
    assert result.status == "ok" and "short_output" in result.flags


def test_a_passing_fault_is_not_a_rejection():
    calls = itertools.count()
    result, _ = against(lambda request: answer(request) if next(calls) else (503, {}))
    assert result.status == "ok" and not result.method["extensions_rejected"]


def test_without_usage_counts_are_unknown_or_labelled(tokenizer):
    def uncounted(request):
        return answer({name: value for name, value in request.items() if name != "stream_options"})

    unknown, recounted = against(uncounted)[0], against(uncounted, tokenizer=tokenizer)[0]
    assert unknown.metrics["ttft_ms"] and unknown.metrics["tpot_ms"] is unknown.metrics["output_tokens"] is None
    assert recounted.metrics["output_tokens"] and "retokenized" in recounted.flags


def test_a_character_split_between_chunks_is_counted_whole(tokenizer):
    halves = [b'data: {"choices": [{"text": "%s"}]}\n\n' % half for half in (rb"\ud83d", rb"\udc19", rb"\ud83d")]
    split, whole = (
        against(lambda _, parts=parts: [*parts, DONE], tokenizer=tokenizer, requests=1)[0]
        for parts in (halves, [text("🐙\ufffd")])
    )
    assert split.status == "ok" and split.metrics["output_tokens"] == whole.metrics["output_tokens"]


def test_failures_are_counted_by_cause_and_never_averaged_in(store):
    pings = [0.05, b": ping\n\n"] * 400
    faults = [(400, {}), (429, {}), (503, {}), (307, {}), [text("a"), HANG_UP], [event(error="died"), DONE], pings]
    result, _ = against(after_the_probes(lambda r: faults.pop() if faults else answer(r)), requests=9, timeout_s=1.5)
    causes = ("http_4xx", "http_429", "http_5xx", "redirect", "cut_stream", "stream_error", "stall")
    assert result.metrics["failures"] == dict.fromkeys(causes, 1)
    assert (result.status, result.metrics["output_tokens"]) == ("ok", 16) and "failed_requests" in result.flags
    rows = list(csv.DictReader((store / result.id / "requests.csv").read_text().splitlines()))
    assert [bool(row["ttft_s"]) for row in rows] == [False] * 7 + [True] * 2 and float(rows[0]["sent_s"]) == 0


def test_if_all_fail_the_run_fails_with_the_servers_message_but_not_the_key(store, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-made/up+0123456789abcdef")
    refusal = 401, {"error": {"message": f"Wrong key {key}, which starts {key[:14]}"}}
    for respond in (lambda _: refusal, after_the_probes(lambda _: refusal)):
        result, server = against(respond)
        assert result.status == "failed" and "HTTP 401: Wrong key ***" in result.error
        assert server.headers[0]["Authorization"] == f"Bearer {key}" and result.metrics["ttft_ms"] is None
    assert key[:8] not in "".join([*capsys.readouterr(), *(file.read_text() for file in store.glob("*/*"))])


def test_a_closed_idle_connection_is_no_failure_but_a_dropped_request_is():
    faults = [HANG_UP]
    with Server(after_the_probes(lambda request: faults.pop() if faults else answer(request))) as server:
        server.closes_unannounced = True  # as llama.cpp does
        result = run(server.url)
    assert (result.metrics["requests_ok"], result.metrics["failures"]) == (4, {"cut_stream": 1})


def test_a_refused_connection_is_a_stored_failure():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = run(f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
    assert (Store().find(result.id).status, result.metrics["failures"]) == ("failed", {"refused": 1})


def test_one_of_several_models_must_be_named(store):
    with Server(models=("a", "b")) as server, pytest.raises(InputError, match="lists a, b"):
        run(server.url)
    assert not store.exists()


def test_no_pool_caps_the_concurrency():
    everyone = threading.Barrier(120, timeout=60)

    def together(request):
        everyone.wait()
        return answer(request)

    result, _ = against(after_the_probes(together), concurrency=120, requests=120, output_len=1)
    assert result.metrics["requests_ok"] == 120


def test_an_open_loop_under_a_cap_times_the_wait():  # vLLM 54101
    result, _ = against(after_the_probes(lambda request: [0.05, *answer(request)]), rate=100, arrivals="constant")
    assert result.metrics["e2e_from_due_ms"]["mean"] >= result.metrics["e2e_ms"]["mean"] + 80


def test_cache_hits_buffering_and_long_answers_are_flagged():
    result, _ = against(lambda _: [text("a") * 20 + usage(40, 20, cached=32) + DONE])
    assert {"prefix_cache", "not_streamed", "long_output"} <= set(result.flags) and result.metrics["tpot_ms"] is None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_keeps_what_it_measured(number, store):
    calls = itertools.count()

    def stop_at_the_third(request):
        if next(calls) < 2:
            return answer(request)
        os.kill(os.getpid(), number)
        return [60]

    before = signal.signal(signal.SIGHUP, signal.default_int_handler)  # under nohup it would be ignored
    try:
        result, _ = against(after_the_probes(stop_at_the_third))
    finally:
        signal.signal(signal.SIGHUP, before)
    stored = json.loads((store / result.id / "result.json").read_text())
    assert (stored["status"], stored["metrics"]["requests_ok"]) == ("interrupted", 2) and "partial" in stored["flags"]


@pytest.mark.parametrize(("pause_s", "busy", "limited"), [(0.002, 0.5, False), (0.5, 0.5, True), (0.002, 0.95, True)])
def test_a_client_that_pauses_or_is_saturated_says_so(pause_s, busy, limited):
    meter = LagMeter()
    for lag_s in [0.001] * 1000 + [pause_s]:
        meter.add(lag_s)
    seen = {"failures": {}, "ttft_ms": {"p50": 100}, "tpot_ms": {"p50": 20}, "client_busy_share": busy}
    assert bool(list(audit_client(meter.readings() | seen))) == limited
