"""Fills in and checks the settings that say which requests are sent, in process or against a server."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.config.dataset import read_dataset
from harness.config.errors import InputError
from harness.config.spec import InferSpec, from_dict
from harness.config.trace import read_trace

MAX_REQUESTS = 1_000_000
_ROUNDS, _FEWEST_REQUESTS = 3, 8  # three times the concurrency is what NVIDIA's NIM sweeps send
_OPEN_LOOP_S = 30
_OF_A_DATASET = 1000
_QUICKEST_REQUEST_S, _QUICKEST_TOKEN_S = 1e-3, 1e-4
_SYNTHETIC = ("input_spread", "prefix_len", "prefixes", "turns")
_NOT_PLAIN = ("dataset", "trace", "duration_s")


def resolve_traffic(section: Mapping[str, Any]) -> InferSpec:
    """The `infer` section with its request count and concurrency. Reads a dataset or a trace, and refuses a bad one."""
    infer = from_dict(InferSpec, section)
    _check_shape(infer)
    if infer.trace:
        infer = _of_trace(infer, section)
    elif infer.dataset:
        infer = _of_dataset(infer, section)
    else:
        infer = dataclasses.replace(infer, requests=section["requests"] or _usual_requests(infer, infer.turns))
        _check_filled(infer, math.ceil(infer.requests / infer.turns), infer.turns)
    if infer.requests > MAX_REQUESTS:
        raise InputError(f"infer.requests={infer.requests} is past the limit of {MAX_REQUESTS:,}.")
    concurrency = section["concurrency"] or (infer.requests if infer.rate or infer.trace else 1)
    return dataclasses.replace(infer, concurrency=concurrency)


def is_plain(infer: InferSpec) -> bool:
    """Whether a known number of prompts have one length and share nothing."""
    return all(getattr(infer, name) == getattr(InferSpec, name) for name in (*_SYNTHETIC, *_NOT_PLAIN))


def shortest(length: int, spread: float) -> int:
    return math.ceil(length * (1 - spread))


def _check_shape(infer: InferSpec) -> None:
    for name in ("input_spread", "output_spread"):
        if (spread := getattr(infer, name)) >= 1:
            raise InputError(f"infer.{name}={spread:g} is a share, and must be below 1.")
    if infer.trace:
        idle = ("dataset", *_SYNTHETIC, "output_spread", "rate", "arrivals", "search")
        _refuse_changed(infer, idle, "infer.trace gives each request's time and lengths")
    elif infer.dataset:
        _refuse_changed(infer, _SYNTHETIC, "infer.dataset gives the prompts and their turns")
    elif not infer.prefix_len:
        _refuse_changed(infer, ("prefixes",), "it needs infer.prefix_len")
    elif infer.prefix_len >= (fewest := shortest(infer.input_len, infer.input_spread)):
        raise InputError(
            f"infer.prefix_len={infer.prefix_len} is part of infer.input_len, and must be below the shortest prompt's "
            f"{fewest} tokens. Raise infer.input_len."
        )


def _refuse_changed(infer: InferSpec, names: tuple[str, ...], why: str) -> None:
    for name in names:
        if getattr(infer, name) != getattr(InferSpec, name):
            raise InputError(f"infer.{name} would do nothing: {why}.")


def _usual_requests(infer: InferSpec, turns: int) -> int:
    """Whole conversations. In a closed loop with a duration it is a ceiling, which no real server reaches."""
    if infer.duration_s and infer.rate:
        return math.ceil(round(infer.rate * infer.duration_s / turns, 9)) * turns or turns
    if infer.rate:
        conversations = math.ceil(max(infer.rate * _OPEN_LOOP_S, _FEWEST_REQUESTS) / turns)
    else:
        rounds = max(_ROUNDS, math.ceil(_FEWEST_REQUESTS / (infer.concurrency * turns)))
        conversations = rounds * infer.concurrency
    usual = max(conversations, _ROUNDS * infer.prefixes) * turns if infer.prefix_len else conversations * turns
    if infer.duration_s:
        quickest_s = _QUICKEST_REQUEST_S + shortest(infer.output_len, infer.output_spread) * _QUICKEST_TOKEN_S
        return max(usual, min(math.ceil(infer.concurrency * infer.duration_s / quickest_s), MAX_REQUESTS))
    return usual


def _check_filled(infer: InferSpec, conversations: int, turns: int) -> None:
    if infer.requests < infer.turns:
        raise InputError(f"infer.requests={infer.requests} counts turns, and is below infer.turns={infer.turns}.")
    if conversations < infer.concurrency and not infer.rate:
        why = ", since a conversation sends one turn at a time" * (turns > 1)
        raise InputError(
            f"infer.requests={infer.requests} can never fill infer.concurrency={infer.concurrency}{why}. "
            f"Try infer.requests={_ROUNDS * infer.concurrency * turns}."
        )
    if infer.prefix_len and conversations <= infer.prefixes:
        raise InputError(
            f"infer.requests={infer.requests} would use none of infer.prefixes={infer.prefixes} twice. "
            f"Try infer.requests={_ROUNDS * infer.prefixes * turns}."
        )


def _of_dataset(infer: InferSpec, section: Mapping[str, Any]) -> InferSpec:
    """No prompt is sent twice, since a repeat would measure the server's prefix cache."""
    path = absolute_path(infer.dataset)
    conversations = read_dataset(path).conversations
    ends = list(itertools.accumulate(map(len, conversations)))
    turns = math.ceil(ends[-1] / len(ends))
    if infer.duration_s:
        needed = _usual_requests(infer, 1) if infer.rate else min(ends[-1], MAX_REQUESTS)
    else:
        wanted = max(_OF_A_DATASET, _usual_requests(infer, turns))
        needed = ends[min(bisect.bisect_left(ends, wanted), len(ends) - 1)]
    requests = section["requests"] or needed
    if requests > ends[-1]:
        lower = "infer.requests" if section["requests"] else "infer.rate or infer.duration_s"
        raise InputError(
            f"the run needs {requests:,} requests, and infer.dataset holds {ends[-1]:,}. A repeat would be answered "
            f"from the prefix cache, so add prompts or lower {lower}."
        )
    if len(ends) < infer.concurrency and not infer.rate:
        raise InputError(
            f"infer.dataset holds {len(ends)} prompt(s) or conversation(s), which can never fill "
            f"infer.concurrency={infer.concurrency}."
        )
    infer = dataclasses.replace(infer, dataset=path, requests=requests)
    _check_filled(infer, bisect.bisect_left(ends, requests) + 1, turns)
    infer = _with_length(infer, section, "input_len", InferSpec.input_len, "infer.dataset gives the prompts")
    lengths = [turn.output_len or 0 for conversation in conversations for turn in conversation]
    if not all(lengths):
        return infer
    why = "every row of infer.dataset gives its own output length"
    _refuse_changed(infer, ("output_spread",), why)
    return _with_length(infer, section, "output_len", max(lengths), why)


def _of_trace(infer: InferSpec, section: Mapping[str, Any]) -> InferSpec:
    """`input_len` and `output_len` become the longest that are sent."""
    path = absolute_path(infer.trace)
    arrivals = read_trace(path).arrivals
    if (section["requests"] or 0) > len(arrivals):
        raise InputError(f"infer.requests={infer.requests} is more than the {len(arrivals):,} in infer.trace.")
    sent = [arrival for arrival in arrivals[: section["requests"]] if arrival.at_s < (infer.duration_s or math.inf)]
    infer = dataclasses.replace(infer, trace=path, requests=len(sent))
    for name in ("input_len", "output_len"):
        longest = max(getattr(arrival, name) for arrival in sent)
        infer = _with_length(infer, section, name, longest, "infer.trace gives each request's lengths")
    return infer


def _with_length(infer: InferSpec, section: Mapping[str, Any], name: str, length: Any, why: str) -> InferSpec:
    """A stored job states the length that was filled in, and must run again."""
    if section.get(name) not in (None, length):
        raise InputError(f"infer.{name} would do nothing: {why}. Drop it or `usecase`, or set infer.{name}=null.")
    return dataclasses.replace(infer, **{name: length})


def absolute_path(path: str | None) -> str:
    try:
        return str(Path(path or "").expanduser().absolute())
    except RuntimeError:
        raise InputError(f"{path} names the home of a user that this machine lacks.") from None
