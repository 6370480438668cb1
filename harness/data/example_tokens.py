"""Turns fine-tuning's rows into tokens, and says which of them the loss covers."""

import bisect
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from harness.config.spec import Spec
from harness.data.chat_answers import ChatAnswers, Span, shared_start
from harness.data.chat_template import find_chat_template
from harness.data.example_rows import Chat, Pair
from harness.data.tokenize import added_tokens, check_vocabulary, end_token, open_tokenizer, tokenizer_files


class Tokenized(NamedTuple):
    ids: list[int]
    answers: bytearray  # 1 for each token that the loss covers


class ExampleTokenizer:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._files = spec, tokenizer_files(spec)
        self._tokenizer, self._end = open_tokenizer(self._files), end_token(self._files) or ""

    def __call__(self, examples: Sequence[Pair | Chat]) -> list[Tokenized]:
        """Many at once, for the tokenizer to use its threads."""
        pairs = iter(self._pairs([example for example in examples if isinstance(example, Pair)]))
        chats = iter(self._chats([example for example in examples if isinstance(example, Chat)]))
        found = [next(pairs if isinstance(example, Pair) else chats) for example in examples]
        for example, (ids, answers) in zip(examples, found, strict=True):
            check_vocabulary(self._spec, self._tokenizer, ids)
            answers[:1] = b"\0"  # nothing predicts the first token
            if 1 not in answers:
                raise example.row.refused("data.tokenizer makes no token of the answer")
        return found

    def _pairs(self, pairs: Sequence[Pair]) -> list[Tokenized]:
        """As TRL's SFTTrainer has it. A token that straddles the prompt and the answer is trained."""
        texts = [prompt + answer.removesuffix(self._end) + self._end for _, prompt, answer in pairs]
        prompts, wholes = self._encode([pair.prompt for pair in pairs], True), self._encode(texts, True)
        found = []
        for prompt, whole in zip(prompts, wholes, strict=True):
            start = shared_start(prompt.ids, ids := whole.ids)
            found.append(Tokenized(ids, bytearray(start) + b"\1" * (len(ids) - start)))
        return found

    def _chats(self, chats: Sequence[Chat]) -> list[Tokenized]:
        if not chats:
            return []
        if self._chat_answers is None:
            raise chats[0].row.refused(
                f"this is a chat, and {self._files.source} has no chat template. "
                "Set data.tokenizer to a model that has one, or give prompts and answers as text"
            )
        rendered = [self._chat_answers(chat) for chat in chats]
        found = []
        # The template writes the special tokens itself.
        for (text, spans), encoding in zip(rendered, self._encode([text for text, _ in rendered], False), strict=True):
            answers = bytearray(len(ids := encoding.ids))
            for start, stop in self._token_spans(text, encoding, spans):
                answers[start:stop] = b"\1" * len(answers[start:stop])
            found.append(Tokenized(ids, answers))
        return found

    def _token_spans(self, text: str, encoding: Any, spans: Sequence[Span]) -> list[tuple[int, int]]:
        """The tokens that hold any character of each span."""
        if offsets := getattr(encoding, "offsets", None):
            starts, ends = zip(*offsets, strict=True)
            return [(bisect.bisect_right(ends, start), bisect.bisect_left(starts, end)) for start, end in spans]
        found = []
        for span in spans:  # tokenizers 1.0 gives no offsets
            before, through = (each.ids for each in self._encode([text[:at] for at in span], False))
            found.append(
                (shared_start(before, encoding.ids), min(shared_start(through, encoding.ids) + 1, len(through)))
            )
        return found

    def _encode(self, texts: list[str], special_tokens: bool) -> list[Any]:
        return list(self._tokenizer.encode_batch(texts, add_special_tokens=special_tokens)) if texts else []

    @functools.cached_property
    def _chat_answers(self) -> ChatAnswers | None:
        template = find_chat_template(self._files)
        return template and ChatAnswers(template, added_tokens(self._files))
