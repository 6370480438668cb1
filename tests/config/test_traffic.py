"""The settings and files that decide which requests are sent."""

import gzip
import json
from collections import Counter

import pytest

from harness.config.compose import compose_jobs
from harness.config.dataset import read_dataset
from harness.config.errors import InputError
from harness.config.traffic import resolve_traffic
from harness.config.trust import settings_to_confirm
from harness.data.traffic import load_requests

ENDPOINT = "infer.endpoint=http://127.0.0.1:1/v1"  # only composed, never called


def resolved(**settings):
    return resolve_traffic({"requests": None, "concurrency": None} | settings)


def planned(**settings):
    return load_requests(resolved(**settings), 7)


def saved(folder, *rows, name="rows.jsonl"):
    (folder / name).write_text("".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows))
    return str(folder / name)


def job(*overrides, base=None):
    (found,) = compose_jobs([ENDPOINT, *overrides], here=True, base=base)
    if found.refusal:
        raise InputError(found.refusal)
    return found


def test_new_settings_leave_a_seeds_timetable_and_answers_alone():
    plain = {"rate": 4, "requests": 12, "output_spread": 0.5}
    old, new = planned(**plain), planned(**plain, input_spread=0.5, prefix_len=16, prefixes=3)
    assert [(r.due_s, r.output_len) for r in old] == [(r.due_s, r.output_len) for r in new]
    assert len({r.input_len for r in new}) > 5 and all(64 <= r.input_len <= 128 for r in new)
    assert Counter(r.shared for r in new) == {((prefix, 16),): 4 for prefix in range(3)}


def test_a_rate_counts_every_turn():
    requests = planned(rate=6, turns=3, duration_s=2, arrivals="constant")
    assert [r.due_s for r in requests] == pytest.approx([due for n in range(4) for due in (n / 2, None, None)])
    assert resolved(turns=4, concurrency=5).requests == 60


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"input_spread": 1}, "below 1"),
        ({"prefixes": 2}, "needs infer.prefix_len"),
        ({"prefix_len": 64, "input_spread": 0.5}, "shortest prompt's 64"),
        ({"prefix_len": 8, "prefixes": 8, "requests": 8}, "twice"),
        ({"turns": 4, "requests": 8, "concurrency": 3}, "one turn at a time"),
        ({"dataset": "x", "turns": 2}, "infer.turns would do nothing"),
        ({"trace": "x", "rate": 2}, "infer.rate would do nothing"),
        ({"dataset": "absent.jsonl"}, "infer.dataset: cannot read"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        resolved(**settings)


def test_each_kind_of_row(tmp_path):
    def said(*roles):
        return [{"role": role, "content": f"{role[0]}{n}"} for n, role in enumerate(roles)]

    path = saved(
        tmp_path,
        {"prompt": "a", "output_length": 5},
        {"text": "b", "session_id": "s"},
        {"turns": [{"text": "c"}, {"texts": ["d"], "output_length": 6}]},
        {"text": "e", "session_id": "s"},
        {"messages": said("user", "assistant", "user"), "max_tokens": 7},
        {"messages": said("system", "user", "assistant", "user", "assistant")},
    )
    requests = planned(dataset=path, output_len=9)
    assert [(r.turn, r.output_len, " ".join(text for _, text in r.messages)) for r in requests] == [
        (0, 5, "a"), (0, 9, "b"), (1, 9, "e"), (0, 9, "c"), (1, 6, "d"), (0, 7, "u0 a1 u2"), (0, 9, "s0 u1"),
        (1, 9, "u3"),
    ]  # fmt: skip


def test_sharegpt_as_it_is_published(tmp_path):
    talks = [["gpt", "human", "gpt", "human"], [], ["gpt"]]
    rows = [{"conversations": [{"from": who, "value": f"v{n}"} for n, who in enumerate(talk)]} for talk in talks]
    dataset = read_dataset(saved(tmp_path, json.dumps(rows, indent=1), name="share.json"))
    assert [turn.messages for turn in dataset.conversations[0]] == [(("user", "v1"),), (("user", "v3"),)]
    assert dataset.skipped == 2


def test_a_files_hash_is_of_what_it_says(tmp_path):
    clean = read_dataset(saved(tmp_path, "héllo", "two", name="a.txt"))
    (tmp_path / "b.gz").write_bytes(gzip.compress("héllo\r\n\r\ntwo".encode("utf-16")))
    assert read_dataset(str(tmp_path / "b.gz")) == clean
    assert read_dataset(saved(tmp_path, "héllo", "three", name="a.txt")).sha256 != clean.sha256


@pytest.mark.parametrize(
    ("setting", "row", "words"),
    [
        ("dataset", '{"prompt": "cut', "not valid JSON"),
        ("dataset", {"question": "x"}, "Its keys are 'question'"),
        ("dataset", {"prompt": " "}, "empty"),
        ("dataset", {"text": "x", "output_length": 0}, "whole number"),
        ("dataset", {"text": "x", "image": "a.png"}, "only text"),
        ("dataset", {"turns": [{"text": "x", "delay": 9}]}, "delay"),
        ("dataset", {"messages": [{"role": "tool", "content": "x"}]}, "role"),
        pytest.param("dataset", "[" * 100_000, "nested", id="nested"),
        ("trace", {"input_length": 9, "output_length": 1}, "timestamp"),
        ("trace", {"timestamp": 1, "input_length": 513, "output_length": 1, "hash_ids": [1]}, "2 block"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, setting, row, words):
    good = {"prompt": "x", "timestamp": 0, "input_length": 9, "output_length": 1}
    with pytest.raises(InputError, match=f"infer.{setting}: .*line 3: .*{words}"):
        resolved(**{setting: saved(tmp_path, good, "", row)})


def test_a_dataset_is_never_repeated(tmp_path):
    path = saved(tmp_path, "a", "b", "c", name="a.txt")
    assert resolved(dataset=path).requests == 3
    for settings in ({"requests": 4}, {"rate": 2, "duration_s": 2}):
        with pytest.raises(InputError, match="needs 4 requests"):
            resolved(dataset=path, **settings)


def test_a_trace_starts_at_zero_and_runs_again_from_its_config(tmp_path, monkeypatch):
    rows = [(2500, 600, [70, 9]), (1000, 1024, [70, 8]), (9000, 5000, [])]
    saved(tmp_path, *({"timestamp": t, "input_length": n, "output_length": 3, "hash_ids": ids} for t, n, ids in rows))
    monkeypatch.chdir(tmp_path)
    first = job("infer.trace=rows.jsonl", "infer.duration_s=5")
    requests = load_requests(first.server.infer, 0)
    assert [(r.due_s, r.shared) for r in requests] == [(0, ((0, 512), (2, 512))), (1.5, ((0, 512), (1, 88)))]
    monkeypatch.chdir("/")
    assert job(base=first.config).config == first.config
    with pytest.raises(InputError, match="input_len would do nothing"):
        job("infer.input_len=64", base=first.config)


@pytest.mark.parametrize(
    "overrides",
    [
        ["infer.extra_body.top_p=0.5", "infer.extra_body.kwargs.think=false", "infer.extra_body.bias={7:-1}"],
        ["infer.extra_body={top_p:0.5,kwargs:{think:false},bias:{7:-1}}"],
        ['infer.extra_body={"top_p": 0.5, "kwargs": {"think": false}, "bias": {"7": -1}}'],
    ],
)
def test_extra_fields_can_be_nested(overrides):
    first = job(*overrides)
    assert first.server.infer.extra_body == {"top_p": 0.5, "kwargs": {"think": False}, "bias": {"7": -1}}
    assert list(job("infer.extra_body.top_p=null", base=first.config).server.infer.extra_body) == ["kwargs", "bias"]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("infer.extra_body.max_tokens=1", "set infer.output_len"),
        ("infer.extra_body.n=2", "one streamed answer"),
        ("infer.extra_body.top_p=nan", "JSON cannot"),
        ("infer.extra_body.api_key=hunter2", "infer.headers"),
        ("infer.extra_body=3", "extra_body"),
        ("infer.headers.X-Key=Bearer hunter2", "not the value"),
        ("infer.headers={X-Key:hunter2", "cannot read"),
        ("infer.headers.X-Key=hunter2", "is not set"),
        ("infer.headers.Content-Length=PATH", "the client chooses"),
        ("data.path=a.txt", "needs data.tokenizer"),
        ("infer.prefix_len=125", "3 token"),
    ],
)
def test_what_a_server_job_refuses(override, words):
    with pytest.raises(InputError, match=words) as refusal:
        job(override)
    assert "hunter2" not in str(refusal.value)


def test_someone_elses_result_chooses_no_variable_or_file_to_send(tmp_path):
    config = job("infer.headers.X-Team=PATH", f"infer.dataset={saved(tmp_path, {'text': 'a'})}").config
    assert list(settings_to_confirm(config, {"infer.endpoint"})) == ["infer.headers.X-Team", "infer.dataset"]
    assert job("infer.headers.X-Team=null", base=config).server.infer.headers == {}
