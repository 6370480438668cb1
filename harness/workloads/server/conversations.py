"""Writes the requests of any traffic but the plainest: prefixes, turns, datasets, traces and one's own text."""

import asyncio
import functools
import itertools
import math
import os.path
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from harness.config.errors import InputError
from harness.config.server import ServerSpec
from harness.config.server_traffic import MAX_PROMPT_TOKENS
from harness.data.traffic import iter_requests
from harness.metrics.traffic import Request
from harness.workloads.server.dialect import Dialect
from harness.workloads.server.load import Prepared
from harness.workloads.server.prompts import Prompts
from harness.workloads.server.stock import OutOfText, TextStock, WordStock, escaped, tokens_of

_BETWEEN_MESSAGES = escaped("\n\n")
Messages = tuple[tuple[str, str], ...]  # each a role and a fragment of JSON


class _Turn(NamedTuple):
    request: Request
    messages: Messages
    tokens: int | None  # that it adds, by our tokenizer


class Script:
    """The requests of a run. Making one reads its files, and raises InputError before anything is sent."""

    def __init__(self, server: ServerSpec, prompts: Prompts) -> None:
        self._server, self._prompts = server, prompts
        self._requests = iter_requests(server.infer, server.seed)
        self.first = next(iter_requests(server.infer, server.seed))
        self._text = self._read_text(server.data_path) if server.data_path else None

    async def prepare(self, dialect: Dialect) -> Iterable[Prepared]:
        """Each conversation's first turn. Random words are cut as they are needed, and the rest before the clock."""
        infer = self._server.infer
        stock: WordStock | TextStock
        if self._text is None:
            stock = WordStock(self._prompts, dialect.sends_ids, infer.input_len)
        else:
            stock = TextStock(self._prompts, dialect.sends_ids, self._text)
        written = ([_write(request, dialect, stock) for request in turns] for turns in _conversations(self._requests))
        if not infer.dataset and self._text is None:
            return (_prepared(dialect, turns, (), _shared_share(turns[0].request, dialect)) for turns in written)
        ready = []
        try:
            for turns in written:
                ready.append(turns)
                await asyncio.sleep(0)  # lets an interruption in
        except OutOfText:
            pass  # only a closed loop with a duration gets here, and is flagged if it ends early
        shares = _common_starts(ready) if infer.dataset else [_shared_share(t[0].request, dialect) for t in ready]
        return (_prepared(dialect, turns, (), share) for turns, share in zip(ready, shares, strict=True))

    def _read_text(self, path: str) -> "array[int]":
        server, infer = self._server, self._server.infer
        open_ended = infer.duration_s and not (infer.rate or infer.trace)
        needed, fewest, blocks = 0, 0, dict[int, int]()
        for request in iter_requests(infer, server.seed):
            needed += (request.input_len or infer.input_len) - sum(tokens for _, tokens in request.shared)
            for block, tokens in request.shared:
                if blocks.get(block, 0) < tokens:
                    needed, blocks[block] = needed + tokens, tokens
            if not open_ended or request.index < infer.concurrency * infer.turns:
                fewest = needed
            if needed > MAX_PROMPT_TOKENS:
                break
        if fewest > MAX_PROMPT_TOKENS:
            raise InputError(f"the prompts are past the limit of {MAX_PROMPT_TOKENS:,} tokens. Lower infer.requests.")
        tokens_read = tokens_of(path, server.text_key, self._prompts, needed)
        if len(tokens_read) < fewest:
            raise InputError(
                f"the prompts need {fewest:,} tokens, and data.path has {len(tokens_read):,}. A repeat would be "
                "answered from the prefix cache, so add text or lower infer.requests."
            )
        return tokens_read


def _conversations(requests: Iterable[Request]) -> Iterator[Iterator[Request]]:
    return (turns for _, turns in itertools.groupby(requests, lambda request: request.index - request.turn))


def _write(request: Request, dialect: Dialect, stock: WordStock | TextStock) -> _Turn:
    prompts, countable = dialect.prompts, dialect.prompts.tokenizer is not None and dialect.infer.api == "completions"
    if request.messages:
        tokens = prompts.count("\n\n".join(text for _, text in request.messages)) if countable else None
        return _Turn(request, tuple((role, escaped(text)) for role, text in request.messages), tokens)
    length = request.input_len or dialect.infer.input_len
    size = left = min(dialect.size_of(length, request.turn), length if isinstance(stock, TextStock) else 2 * length)
    cuts = []
    for block, block_tokens in request.shared:  # the template's tokens come off the end, so blocks keep their length
        if part := min(math.ceil(block_tokens / dialect.tokens_a_unit), left):
            cuts.append(stock.cut(part, block, block_tokens))
            left -= part
    cuts += [stock.cut(left)] if left else []
    return _Turn(request, (("user", "".join(cuts)),), size if countable else None)


def _prepared(dialect: Dialect, turns: Sequence[_Turn], so_far: Messages, shared_share: float = 0.0) -> Prepared:
    turn, later = turns[0], turns[1:]
    messages = (*so_far, *turn.messages)
    if dialect.infer.api == "chat":
        prompt = "[" + ",".join(f'{{"role":"{role}","content":"{text}"}}' for role, text in messages) + "]"
    elif dialect.sends_ids:
        prompt = f"[{messages[0][1][1:]}]"
    else:  # an answer continues its prompt directly, as the server's cache holds it
        gap = _BETWEEN_MESSAGES if turn.request.messages else ""
        prompt = '"' + messages[0][1] + "".join(gap * (role != "answer") + text for role, text in messages[1:]) + '"'
    body = dialect.body_around(prompt, turn.request.output_len)
    follow = functools.partial(_next_turn, dialect, later, messages) if later else None
    return Prepared(turn.request, body, turn.tokens, shared_share, tuple(each.request for each in later), follow)


def _next_turn(dialect: Dialect, turns: Sequence[_Turn], so_far: Messages, answer: str) -> Prepared:
    # JSON can spell half of a surrogate pair, with the other half in the next chunk or nowhere.
    whole = answer.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    role = "assistant" if dialect.infer.api == "chat" else "answer"
    return _prepared(dialect, turns, (*so_far, (role, escaped(whole))))


def _shared_share(request: Request, dialect: Dialect) -> float:
    own = max((request.input_len or dialect.infer.input_len) - dialect.template_tokens, 1)
    return min(sum(tokens for _, tokens in request.shared) / own, 1.0)


def _common_starts(conversations: Sequence[Sequence[_Turn]]) -> list[float]:
    """The share of each first prompt that another starts with too, such as a system prompt."""
    texts = ["".join(text for _, text in turns[0].messages) for turns in conversations]
    shares = [0.0] * len(texts)
    for pair in itertools.pairwise(sorted(range(len(texts)), key=texts.__getitem__)):
        common = len(os.path.commonprefix([texts[place] for place in pair]))  # noqa: RUF071 (these are not paths)
        for place in pair:
            shares[place] = max(shares[place], common / len(texts[place]))
    return shares
