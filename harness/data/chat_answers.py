"""Finds the assistant's answers in the text that a chat template makes of a whole chat.

Rendering a chat turn by turn would not do: some templates write a turn differently once another follows it.
"""

import re
from collections.abc import Iterator, Sequence

from harness.config.errors import first_line
from harness.data.chat_template import CLOSES, OPENS, ChatTemplate, unmarked
from harness.data.example_rows import Chat

Span = tuple[int, int]  # of characters
_PROMPT_ENDS = "\ue000prompt\ue000"
_MARKS = re.compile(f"({OPENS}|{CLOSES}|{_PROMPT_ENDS})")
_UNCLEAR = "the chat template of data.tokenizer hides where the answers are. Mark them in it with {% generation %}"


class ChatAnswers:
    def __init__(self, template: ChatTemplate, added_tokens: Sequence[str]) -> None:
        self._template = template
        tokens = sorted((token for token in added_tokens if token.strip()), key=len, reverse=True)
        self._end_of_turn = re.compile(rf"(\s*({'|'.join(map(re.escape, tokens))}))?" if tokens else "")

    def __call__(self, chat: Chat) -> tuple[str, list[Span]]:
        """The chat's text, and the parts of it to train on."""
        text, marks = _split(self._render(chat, chat.messages))
        if not marks:
            spans = list(self._found(chat, text))
        else:
            opened, closed = ([at for mark, at in marks if mark == kind] for kind in (OPENS, CLOSES))
            spans = list(zip(opened, closed, strict=False))
            if all(chat.trained):  # a template may then mark as many parts as it likes
                return text, spans
        if len(spans) != len(chat.trained):
            raise chat.row.refused(_UNCLEAR)
        return text, [span for span, trained in zip(spans, chat.trained, strict=True) if trained]

    def _found(self, chat: Chat, text: str) -> Iterator[Span]:
        """An answer starts where the model would start to write, and ends with the added token that follows it."""
        messages = _marked(chat.messages)
        same_text, marks = _split(self._render(chat, messages))
        answers = [message["content"].strip() for message in chat.messages if message["role"] == "assistant"]
        if same_text != text or [mark == CLOSES for mark, _ in marks] != [False, True] * len(answers):
            raise chat.row.refused(_UNCLEAR)
        cue = ""
        if asks := next((at for at, message in enumerate(messages, 1) if _PROMPT_ENDS in message["content"]), None):
            cue = unmarked(self._render(chat, messages[:asks], to_answer=True).rpartition(_PROMPT_ENDS)[2]).lstrip()
        for answer, (mark, start), (_, end) in zip(answers, marks[::2], marks[1::2], strict=True):
            if mark == _PROMPT_ENDS:
                written = text[start:end].lstrip()  # a question may end in white space
                start = end - len(written) + (shared := shared_start(cue, written))
                # The cue may open a block of thought that this turn lacks, and match the answer's start by chance.
                if shared < len(cue) and text.endswith(answer, 0, end):
                    start = min(start, end - len(answer))
            closing = self._end_of_turn.match(text, end)
            yield start, closing.end() if closing else end

    def _render(self, chat: Chat, messages: Sequence[dict[str, str]], to_answer: bool = False) -> str:
        try:
            return self._template.render(messages, to_answer, chat.options)
        except Exception as error:  # a template can raise any
            raise chat.row.refused(
                f"the chat template of data.tokenizer refuses it: {first_line(error)[:200]}"
            ) from None


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """How many characters or tokens both start with."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def _marked(messages: Sequence[dict[str, str]]) -> list[dict[str, str]]:
    """Marks each answer's end, and the end of its question. An answer to no question is marked at its start."""
    roles, marked = [message["role"] for message in messages], []
    for before, message, after in zip([None, *roles], messages, [*roles[1:], None], strict=False):
        opening = closing = ""
        if message["role"] == "assistant":
            opening, closing = OPENS * (before != "user"), CLOSES
        elif (message["role"], after) == ("user", "assistant"):
            closing = _PROMPT_ENDS
        # Marks go inside the white space, which a template may trim.
        leading, said, trailing = message["content"].partition(message["content"].strip() or " ")
        marked.append(message | {"content": f"{leading}{opening}{said}{closing}{trailing}"})
    return marked


def _split(marked: str) -> tuple[str, list[tuple[str, int]]]:
    """The text without its marks, and each mark with its place there."""
    parts, marks, at = _MARKS.split(marked), [], 0
    for part, mark in zip(parts[::2], parts[1::2], strict=False):
        marks.append((mark, at := at + len(part)))
    return "".join(parts[::2]), marks
