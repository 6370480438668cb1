"""What to send to this server: the extensions that it takes, and the prompt size that it counts as `input_len`."""

import asyncio
import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from harness.config.server import MIN_INPUT_LEN
from harness.config.spec import InferSpec
from harness.workloads.server.client import Client, Reply
from harness.workloads.server.failures import Cause, Failure
from harness.workloads.server.prompts import Prompts

_FIELDS = ("stream_options", "ignore_eos", "min_tokens")
_PROBE_TOKENS = 2
_SIZING_ROUNDS = 4
_LONGEST_FOR_A_TRACE = 2048  # its longest prompt could take minutes, for each probe and warm-up
_RETRY_AFTER_S = 0.2
_REJECTIONS = (Cause.HTTP_4XX, Cause.HTTP_5XX, Cause.STREAM_ERROR)
# A fault that passes must not be taken for a rejection, which would change what the whole run sends.
_ATTEMPTS = {Cause.HTTP_429: 3, Cause.HTTP_5XX: 3, Cause.STREAM_ERROR: 3, Cause.CUT_STREAM: 3, Cause.STALL: 2}


@dataclass(frozen=True)
class Dialect:
    infer: InferSpec
    prompts: Prompts
    extensions: tuple[str, ...] = ()
    length_field: str = "max_tokens"
    size: int = MIN_INPUT_LEN
    rejected: dict[str, str] = dataclasses.field(default_factory=dict)  # with the server's reason
    tokens_a_unit: float = 1.0  # what the server counts for each word or token of ours
    template_tokens: int = 0  # what it adds to a first prompt
    turn_tokens: int = 0  # and to each later turn

    @property
    def sends_ids(self) -> bool:
        return "token_ids" in self.extensions

    def size_of(self, input_len: int, turn: int = 0) -> int:
        """The size of the prompt that makes the server count so many new tokens."""
        return max(round((input_len - (self.turn_tokens if turn else self.template_tokens)) / self.tokens_a_unit), 1)

    @property
    def prompt_kind(self) -> str:
        if self.infer.dataset:
            return "the dataset's text"
        if self.sends_ids:
            return "token ids"
        return "random words" if self.prompts.tokenizer is None else "text cut by the tokenizer"

    def body(self, output_len: int) -> tuple[bytes, str | list[int]]:
        """A request, and the fresh prompt in it."""
        prompt = (self.prompts.token_ids if self.sends_ids else self.prompts.text)(self.size)
        sent = [{"role": "user", "content": prompt}] if self.infer.api == "chat" else prompt
        return self.body_around(_compact(sent), output_len), prompt

    def body_around(self, prompt: str, output_len: int) -> bytes:
        """`prompt` is JSON already: the messages for chat."""
        offered = {"stream_options": {"include_usage": True}, "ignore_eos": True, "min_tokens": output_len}
        fields: dict[str, Any] = {"model": self.infer.served_model, "stream": True, self.length_field: output_len}
        fields |= {name: value for name, value in offered.items() if name in self.extensions}
        name = "messages" if self.infer.api == "chat" else "prompt"
        return f'{_compact(fields | dict(self.infer.extra_body))[:-1]},"{name}":{prompt}}}'.encode()


async def find_dialect(client: Client, infer: InferSpec, prompts: Prompts) -> Dialect:
    """A few short requests, one at a time. Raises Failure if the server answers none."""
    # An answer comes as text, so a conversation goes on as text.
    takes_ids = prompts.tokenizer is not None and infer.api == "completions" and infer.turns == 1 and not infer.dataset
    fields = _FIELDS if infer.extra_body.get("ignore_eos", True) else ("stream_options",)
    dialect = Dialect(infer, prompts, (*fields, "token_ids") if takes_ids else fields)
    try:
        counted = await _probe(client, dialect)
    except Failure as failure:
        if failure.cause not in _REJECTIONS:
            raise
        dialect, counted = await _one_at_a_time(client, dialect)
    target = min(infer.input_len, _LONGEST_FOR_A_TRACE) if infer.trace else infer.input_len
    if counted is None:
        return dataclasses.replace(dialect, size=target)
    first, size = dialect.size, await _calibrated_size(client, dialect, counted, target)
    # With a tokenizer both sides count the same tokens, and a slope from two probes would only add their noise.
    slope = (target - counted) / (size - first) if size > first and prompts.tokenizer is None else 1.0
    template = max(round(counted - first * slope if size == first else target - size * slope), 0)
    dialect = dataclasses.replace(dialect, size=size, tokens_a_unit=slope, template_tokens=template)
    if infer.turns > 1 and infer.api == "chat":
        messages = [{"role": role, "content": prompts.text(first)} for role in ("user", "assistant", "user")]
        both = await _probe(client, dialect, dialect.body_around(_compact(messages), _PROBE_TOKENS)) or 0
        dialect = dataclasses.replace(dialect, turn_tokens=max(round(both - counted - 2 * first * slope), 0))
    return dialect


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


async def _one_at_a_time(client: Client, wanted: Dialect) -> tuple[Dialect, int | None]:
    dialect = dataclasses.replace(wanted, extensions=())
    try:
        counted = await _probe(client, dialect)
    except Failure as failure:
        if "max_completion_tokens" not in failure.message:
            raise
        dialect = dataclasses.replace(dialect, length_field="max_completion_tokens")
        counted = await _probe(client, dialect)
    for name in wanted.extensions:
        trial = dataclasses.replace(dialect, extensions=(*dialect.extensions, name))
        try:
            dialect, counted = trial, await _probe(client, trial)
        except Failure as failure:
            if failure.cause not in _REJECTIONS:
                raise
            dialect = dataclasses.replace(dialect, rejected=dialect.rejected | {name: failure.message})
    return dialect, counted


async def _calibrated_size(client: Client, dialect: Dialect, first_count: int, target: int) -> int:
    """The server's count is a line in our size: a template adds a constant, and a word may be several tokens."""
    first = dialect.size
    if first_count >= target:
        return first
    size = first + max((target - first_count) // 4, 1)  # from below, so that no probe overflows the context
    for _ in range(_SIZING_ROUNDS):
        counted = await _probe(client, dataclasses.replace(dialect, size=size))
        if counted is None or counted == target:
            break
        slope = (counted - first_count) / (size - first) if counted > first_count else 1.0
        size = min(max(size + round((target - counted) / slope), first + 1), 2 * target)
    return size


async def _probe(client: Client, dialect: Dialect, body: bytes | None = None) -> int | None:
    """The server's count of the prompt, if it gives one."""
    attempt = 1
    while failure := _fault(reply := await client.complete(body or dialect.body(_PROBE_TOKENS)[0], _PROBE_TOKENS)):
        if attempt >= _ATTEMPTS.get(failure.cause, 1):
            raise failure
        await asyncio.sleep(_RETRY_AFTER_S * attempt)
        attempt += 1
    return reply.timing.input_tokens


def _fault(reply: Reply) -> Failure | None:
    """So few tokens may well have no text."""
    return None if reply.timing.failure == Cause.NO_TEXT else reply.failure
