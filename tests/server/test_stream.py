"""Streams in the shapes that real servers send, on a clock that the test holds."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.metrics.latency import Timing
from harness.workloads.server.failures import Failure
from harness.workloads.server.stream import MAX_EVENT_BYTES, Answer
from tests.support.openai_server import DONE, delta, event, text, usage


def read(*parts):
    """Each part is (seconds, bytes), or bytes that come 20 ms after the part before."""
    answer, now_s = Answer(Timing(0.0, 24), keep_text=True), 0.0
    for part in parts:
        now_s, received = part if isinstance(part, tuple) else (now_s + 0.02, part)
        answer.feed(received, now_s)
    answer.close(now_s)
    return answer


@pytest.mark.parametrize("role", [delta(role="assistant", content=None), delta(role="assistant", content="")])
@pytest.mark.parametrize("ending", [DONE, b""])  # llama.cpp, and transformers serve
def test_an_empty_role_chunk_does_not_stop_the_clock(role, ending):  # vLLM 15106
    words = [(2.2, delta(content="The")), *[delta(content=" a")] * 7]
    timing = read((0.9, role), *words, delta("length"), usage(37, 8, cached=24), ending).timing
    assert (timing.ttft_s, timing.tpot_s) == pytest.approx((2.2, 0.02))
    assert (timing.input_tokens, timing.output_tokens, timing.cached_tokens) == (37, 8, 24)


def test_a_chunk_is_not_a_token():
    last = event(choices=[{"text": "", "finish_reason": "length"}], usage={"completion_tokens": 24})
    timing = read(*[text("🐙")] * 8, (0.161, last), DONE).timing
    assert (len(timing.chunks_s), timing.output_tokens, timing.tpot_s) == (8, 24, pytest.approx(0.14 / 23))


def test_tokens_without_text_at_the_end_still_took_time():
    timing = read(*[text("a")] * 4, *[text("")] * 19, text("", "length"), usage(8, 24), DONE).timing
    assert timing.tpot_s == pytest.approx(0.02)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_the_first_token_and_the_answer_is_timed_apart(field):
    timing = read(delta(**{field: "Hm"}), delta(**{field: "m"}), delta(content="4"), delta("stop", content=".")).timing
    assert (timing.ttft_s, timing.first_answer_s, timing.e2e_s) == pytest.approx((0.02, 0.06, 0.08))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_bytes_may_be_split_anywhere(newline):
    two_lines = b'event: message\ndata:{"choices":\ndata: [{"text": "!"}]}\n\n'
    stream = b"\xef\xbb\xbf" + text("é🐙") + b": ping\n\n" + two_lines + usage(5, 4) + DONE.strip()
    answer = read(*(bytes([byte]) for byte in stream.replace(b"\n", newline)))
    assert (answer.pieces, answer.timing.output_tokens, answer.done) == (["é🐙", "!"], 4, True)


def test_events_that_arrive_together_give_no_pace():
    assert read(text("a") * 24 + text("", "length") + usage(8, 24) + DONE).timing.tpot_s is None


@pytest.mark.parametrize(
    ("stream", "said"),
    [
        (text("a"), "cut_stream"),
        (text("a") + text("b")[:20], "cut_stream"),
        (text("a") + event(error={"message": "engine died"}) + DONE, "stream_error: engine died"),
        (event(object="error", message="too long") + DONE, "stream_error: too long"),
        (b"event: error\ndata: overloaded\n\n", "stream_error: overloaded"),
        (b'error: {"message": "no slot"}\n\n', "stream_error: no slot"),
        (text("a", "abort") + DONE, "stream_error"),
        (text("", "stop") + DONE, "no_text"),
        (b"data: [1]\n\n", "malformed"),
        (text(7), "malformed"),
        (b"<html>Sign in</html>", "malformed: the reply is no event stream: <html>Sign in"),
        (b"x" * (MAX_EVENT_BYTES + 1), "too_large: a line"),
        (b": ping\n\n" * 600_000, "too_large: the stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_stream_fails_by_its_cause(stream, said):
    with pytest.raises(Failure, match=said):
        read(stream)


@pytest.mark.parametrize(
    ("part", "parts_taken", "said"),
    [
        (text("a"), 160, "limit of 160 tokens, with 24 tokens asked for"),
        (text("a" * 1024), 10, "10,240 characters"),
        (usage(8, 161), 0, "160 tokens"),
        (text(""), 2240, "4,096 lines"),
        (b"\n", 4480, "4,096 lines"),
        (b"data:" + b"x" * 4091 + b"\n", 1024, "an event is longer than 4 MiB"),
        (b"x" * 256, 16384, "a line is longer than 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_endless_stream_fails_at_its_limit(part, parts_taken, said):
    answer = Answer(Timing(0.0, 24))
    for _ in range(parts_taken):
        answer.feed(part, 1.0)
    with pytest.raises(Failure, match=f"too_large: .*{said}"):
        answer.feed(part, 1.0)


@given(
    st.lists(
        st.sampled_from([" a", "b", "", 'q"', "\\", "é", "\n", "text", "index", "length", '", "x": "']),
        min_size=1,
        max_size=20,
    ),
    st.sampled_from([text, lambda piece: delta(content=piece), lambda piece: delta(reasoning=piece)]),
)
def test_an_event_like_the_last_reads_as_if_it_were_parsed(pieces, spell):
    counted = event(choices=[{"text": "z"}], usage={"completion_tokens": 5})
    events = [*map(spell, pieces), counted, counted.replace(b"5", b"7"), text("z", "length"), DONE]
    answer = read(*events)
    assert "".join(answer.pieces) == "".join(pieces) + "zzz" and answer.timing.output_tokens == 7
    assert list(answer.timing.chunks_s[: len(answer.pieces)]) == pytest.approx(
        [0.02 * (number + 1) for number, piece in enumerate([*pieces, *"zzz"]) if piece]
    )


def test_an_error_that_ends_like_the_last_event_is_still_an_error():
    failed = text("a").replace(b'"a"', b'"a"}], "error": "gone", "more": [{"text": "a"')
    with pytest.raises(Failure, match="gone"):
        read(text("a"), text("a"), failed)
