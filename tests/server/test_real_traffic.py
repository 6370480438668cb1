"""Prefixes, turns, files, durations and headers, against a server on loopback."""

import dataclasses
import json
import os.path
import random

import pytest

import harness
from harness.cli.describe_inference import traffic_lines
from harness.config.errors import InputError
from harness.config.hub import ModelFiles
from harness.data.tokenize import open_tokenizer
from harness.explorer.traffic import pooled_lengths
from harness.results.load_curves import curves_among
from harness.results.reference import published_results
from harness.results.work import other_work, repeats_among, work_of
from harness.workloads.server.prompts import WORDS
from tests.support.openai_server import PROBE_TOKENS, Server, answer, prompt_of
from tests.support.tokenizer import save_tokenizer

OUT = 4


def words_of(request):
    prompt = prompt_of(request)
    return prompt if isinstance(prompt, list) else prompt.split()


class Caching:
    """Keeps every prompt with its answer. A chat template adds 3 tokens to each message."""

    def __init__(self):
        self.seen = []

    def __call__(self, request):
        words = words_of(request)
        cached = max((len(os.path.commonprefix([words, old])) for old in self.seen), default=0)  # noqa: RUF071
        self.seen += [[*words, *["a"] * request["max_tokens"]]] if isinstance(words[0], str) else [words]
        return answer(request, counted=len(words) + 3 * len(request.get("messages", ())), cached=cached)


@pytest.fixture
def server():
    with Server(Caching()) as running:
        yield running


def run(server, *overrides, **settings):
    """With the measured requests."""
    usual = {"endpoint": server.url, "warmup": 0} | ({} if "trace" in settings else {"output_len": OUT})
    before = len(server.requests)
    result = harness.run(*(f"infer.{name}={value}" for name, value in (usual | settings).items()), *overrides)
    return result, [request for request in server.requests[before:] if request["max_tokens"] != PROBE_TOKENS]


def prompts_file(path, count=6, start=""):
    rows = ({"prompt": start + " ".join(random.Random(n).choices(WORDS, k=30))} for n in range(count))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("api", ["completions", "chat"])
def test_prefixes_are_shared_inside_a_run_alone(server, api):
    starts = []
    for _ in range(2):
        result, (warmup, *sent) = run(server, api=api, input_len=100, prefix_len=60, prefixes=2, requests=6, warmup=1)
        starts.append({tuple(words_of(request)[:60]) for request in sent})
        assert len(starts[-1]) == 2 and tuple(words_of(warmup)[:60]) not in starts[-1]
        assert len({tuple(words_of(request)[60:]) for request in sent}) == 6
        assert result.metrics["input_len_mean"] == 100 and "prefix_cache" not in result.flags
        assert result.metrics["cached_prompt_share"] == pytest.approx(0.4, abs=0.02)
    assert starts[0].isdisjoint(starts[1])


def test_lengths_are_judged_against_each_requests_own(server):
    settings = {"input_len": 200, "input_spread": 0.8, "requests": 8}
    result, sent = run(server, **settings)
    assert len({len(words_of(request)) for request in sent}) > 4 and "input_differs" not in result.flags
    server.respond = lambda request: answer(request, counted=200 if request["max_tokens"] == OUT else None)
    assert "input_differs" in run(server, **settings)[0].flags


@pytest.mark.parametrize("api", ["completions", "chat"])
def test_a_turn_carries_the_answers_so_far(server, api):
    result, sent = run(server, api=api, input_len=40, turns=3, requests=6)
    for earlier, later in (sent[0:2], sent[1:3], sent[3:5]):
        carried = [*words_of(earlier), *["a"] * OUT]
        assert words_of(later)[: len(carried)] == carried
    assert api != "chat" or [message["role"][0] for message in sent[2]["messages"]] == list("uauau")
    assert result.metrics["input_len_mean"] == 2 * 40 + OUT
    assert result.metrics["cached_prompt_share"] > 0.4 and not {"prefix_cache", "input_differs"} & set(result.flags)


def test_turns_after_a_failure_count_as_failed(server):
    server.respond = lambda request: (500, "full") if len(words_of(request)) > 60 else answer(request)
    result, sent = run(server, input_len=40, turns=4, requests=8)
    assert (len(sent), result.metrics["failures"]) == (4, {"http_5xx": 2, "earlier_turn": 4})
    assert result.metrics["within_limits_share"] <= 0.25


def test_a_datasets_own_sharing_is_meant_and_a_reruns_is_not(server, tmp_path):
    path = prompts_file(tmp_path / "a.jsonl", start='"quoted" \\ é word ' * 8)
    first, sent = run(server, dataset=path)
    assert [prompt_of(request) for request in sent] == [
        json.loads(row)["prompt"] for row in path.read_text().splitlines()
    ]
    assert first.metrics["cached_prompt_share"] > 0.3 and not {"prefix_cache", "input_differs"} & set(first.flags)
    assert "prefix_cache" in run(server, dataset=path)[0].flags


@pytest.mark.parametrize("text", [False, True])
def test_a_trace_replays_times_lengths_and_blocks(server, tmp_path, text):
    rows = [(0, 700, [1, 2]), (50, 600, [1, 3]), (100, 520, [4, 5])]
    path = tmp_path / "trace.jsonl"
    path.write_text(
        json.dumps([{"timestamp": t, "input_length": n, "output_length": 3, "hash_ids": h} for t, n, h in rows])
    )
    result, sent = run(server, *(own_text(tmp_path, 2000) if text else ()), trace=path)
    prompts = sorted(map(words_of, sent), key=len, reverse=True)
    assert list(map(len, prompts)) == [700, 600, 520] and result.metrics["window_s"] >= 0.1
    assert prompts[0][:512] == prompts[1][:512] != prompts[2][:512] and prompts[0][512:600] != prompts[1][512:]
    assert not {"prefix_cache", "input_differs"} & set(result.flags)


def own_text(folder, words):
    save_tokenizer(folder / "tokenizer")
    (folder / "text.txt").write_text(" ".join(random.Random(0).choices(WORDS, k=words)))
    return f"data.path={folder / 'text.txt'}", f"data.tokenizer={folder / 'tokenizer'}"


def test_ones_own_text_is_sent_once(server, tmp_path):
    text = own_text(tmp_path, 200)
    with pytest.raises(InputError, match="add text"):
        run(server, *text, input_len=40, requests=1000)
    assert not server.requests
    _, sent = run(server, *text, input_len=40, requests=3)
    tokenizer = open_tokenizer(ModelFiles("data.tokenizer", str(tmp_path / "tokenizer")))
    ids = tokenizer.encode((tmp_path / "text.txt").read_text(), add_special_tokens=False).ids
    assert [token for request in sent for token in request["prompt"]] == ids[:120]
    assert "ended_early" in run(server, *text, input_len=40, duration_s=600)[0].flags


def test_no_request_starts_after_the_duration(server):
    server.respond = lambda request: [0.3 * (request["max_tokens"] == OUT), *answer(request)]
    closed, _ = run(server, duration_s=0.25, concurrency=2, turns=2)
    assert (closed.status, closed.metrics["requests_failed"]) == ("ok", 0) and closed.metrics["requests_ok"] <= 2
    assert "ended_early" not in closed.flags
    held, sent = run(server, duration_s=0.25, rate=20, concurrency=1)
    assert (len(sent), held.metrics["failures"]) == (1, {"not_sent": 4})


def test_extra_fields_and_headers_are_sent_and_no_value_is_kept(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TEAM", "blue-team-4711")
    server.respond = lambda request: (403, "no blue-team-4711") if request["max_tokens"] == OUT else answer(request)
    settings = {"headers.X-Team": "TEAM", "extra_body.kwargs.think": "false", "extra_body.ignore_eos": "false"}
    result, sent = run(server, f"store={tmp_path / 'kept'}", requests=1, **settings)
    assert sent[0].items() >= {"kwargs": {"think": False}, "ignore_eos": False}.items() and "min_tokens" not in sent[0]
    assert {headers["X-Team"] for headers in server.headers} == {"blue-team-4711"} and "no ****" in result.error
    stored = "".join(path.read_text() for path in (tmp_path / "kept").rglob("*") if path.is_file())
    assert "X-Team" in stored and "blue-team" not in stored


def test_two_kinds_of_traffic_are_never_the_same_work(server, tmp_path):
    server.respond = answer
    path = prompts_file(tmp_path / "a.jsonl")
    kinds = [{}, {"prefix_len": 64}, {"turns": 2}, {"input_spread": 0.02}, {"extra_body.top_p": 0.5}, {"dataset": path}]
    results = [run(server, requests=4, **kind)[0] for kind in kinds]
    moved, _ = run(server, requests=4, dataset=path.rename(tmp_path / "b.jsonl"))
    assert len(repeats_among([results[-1], moved])) == len(curves_among([results[-1], moved])) == 1
    assert other_work(work_of(moved), work_of(run(server, requests=5, dataset=tmp_path / "b.jsonl")[0]))
    results.append(run(server, requests=4, dataset=prompts_file(path, start="changed "))[0])
    assert len(curves_among(results)) == len(set(pooled_lengths(results))) == len(results)
    for one in results:
        assert [not other_work(work_of(one), work_of(other)) for other in results].count(True) == 1
    assert dict(traffic_lines(results[1]))["traffic"] == "64-token prefix"

    row = next(row for row in published_results() if row.workload == "inference")
    silent = dataclasses.replace(row, config={"infer": {"input_len": 128, "output_len": OUT}})
    assert [not other_work(work_of(silent), work_of(one)) for one in results] == [True, *[False] * 6]
