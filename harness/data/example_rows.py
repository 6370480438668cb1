"""Reads the rows of a fine-tuning file: prompts with their answers, or chats."""

import json
import os.path
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness.config.dataset import NOT_TEXT, checked_text, read_messages
from harness.config.traffic_rows import Row, read_rows
from harness.data.documents import MAX_LINE_CHARACTERS, json_lines, open_text

_PROMPT_KEYS = ("instruction", "prompt", "question", "input")
_ANSWER_KEYS = ("completion", "answer", "response", "output")
_CONTEXT_KEYS = ("input", "context")  # Alpaca's and Dolly's, which follow the instruction
_CHAT_KEYS = ("messages", "conversations")
_REASONING_KEYS = ("reasoning_content", "thinking")  # templates read these beside a message's content
_NAMING = "finetune.prompt_key and finetune.answer_key"


class Pair(NamedTuple):
    row: Row
    prompt: str
    answer: str


class Chat(NamedTuple):
    row: Row
    messages: list[dict[str, str]]
    trained: list[bool]  # for each of the assistant's messages
    options: dict[str, Any]  # for the template


def read_examples(path: Path, prompt_key: str | None, answer_key: str | None) -> Iterator[Pair | Chat]:
    for row in _rows(path):
        if not isinstance(fields := row.value, dict):
            raise row.refused(
                'fine-tuning needs JSON objects, such as {"prompt": "Hi", "completion": "Hello"}. '
                "For plain text, try workload=pretrain"
            )
        if key := next((key for key in NOT_TEXT if fields.get(key)), None):
            raise row.refused(f"only text is trained on, and this row has {key}")
        if not (prompt_key or answer_key) and (key := _first(fields, _CHAT_KEYS)):
            yield _chat(row, [], _messages(row, key))
        else:
            yield _pair(
                row, _key(row, "prompt", prompt_key, _PROMPT_KEYS), _key(row, "answer", answer_key, _ANSWER_KEYS)
            )


def _rows(path: Path) -> Iterator[Row]:
    """JSON Lines is streamed, so it may have any size. Any other layout is read whole."""
    if os.path.isfile(path):  # noqa: PTH113 (it takes any text without raising)
        with open_text(path) as text:
            lines = (line.lstrip("\ufeff").strip() for line in iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""))
            if _is_object(next(filter(None, lines), "")):
                text.seek(0)
                yield from (Row(f"data.path: {path}", *line) for line in json_lines(text, path))
                return
    yield from read_rows("data.path", path)


def _is_object(line: str) -> bool:
    try:
        return line.startswith("{") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _first(fields: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if fields.get(key) is not None), None)


def _key(row: Row, part: str, named: str | None, usual: tuple[str, ...]) -> str:
    if key := _first(row.value, (named,) if named else usual):
        return key
    keys = ", ".join(map(ascii, list(row.value)[:8]))[:200] or "none"
    if named:
        raise row.refused(f"finetune.{part}_key names {ascii(named)[:40]}, which this row lacks. Its keys are {keys}")
    raise row.refused(
        f"this row has no messages, and no {part} under {', '.join(usual)}. Its keys are {keys}; set {_NAMING}"
    )


def _pair(row: Row, prompt_key: str, answer_key: str) -> Pair | Chat:
    prompt, answer = row.value[prompt_key], row.value[answer_key]
    if prompt_key == answer_key:
        raise row.refused(f"{ascii(prompt_key)[:40]} is both the prompt and the answer. Set {_NAMING}")
    if isinstance(prompt, list) and isinstance(answer, list):
        return _chat(row, _messages(row, prompt_key), _messages(row, answer_key))
    if not (isinstance(prompt, str) and isinstance(answer, str)):
        raise row.refused("the prompt and the answer must both be text, or both be lists of messages")
    if not answer.strip():
        raise row.refused("the answer is empty")
    if prompt_key == "instruction":
        contexts = (row.value.get(key) for key in _CONTEXT_KEYS if key != answer_key)
        prompt = "\n\n".join([prompt, *(checked_text(row, text, may_be_empty=True) for text in contexts if text)])
    return Pair(row, checked_text(row, prompt), checked_text(row, answer))


def _messages(row: Row, key: str) -> list[tuple[dict[str, str], bool]]:
    """Each with whether to train on it. OpenAI's format leaves out an answer by giving it a weight of 0."""
    messages = []
    for (role, text), fields in zip(read_messages(row, row.value, key, "from", "value"), row.value[key], strict=True):
        if (weight := fields.get("weight")) not in (None, 0, 1):
            raise row.refused("a message's weight must be 0 or 1")
        reasoning = {name: checked_text(row, fields[name], True) for name in _REASONING_KEYS if fields.get(name)}
        messages.append(({"role": role, "content": text} | reasoning, weight != 0))
    return messages


def _chat(row: Row, prompt: list[tuple[dict[str, str], bool]], rest: list[tuple[dict[str, str], bool]]) -> Chat:
    """Answers inside a prompt are context, and take no loss."""
    messages = [(message, False) for message, _ in prompt] + rest
    answers = [(message["content"], trained) for message, trained in messages if message["role"] == "assistant"]
    if not any(trained for _, trained in answers):
        raise row.refused("this chat has no answer of the assistant to train on")
    if any(trained and not text.strip() for text, trained in answers):
        raise row.refused("an answer of the assistant is empty")
    if not isinstance(options := row.value.get("chat_template_kwargs") or {}, dict):
        raise row.refused("chat_template_kwargs must be an object")
    return Chat(row, [message for message, _ in messages], [trained for _, trained in answers], options)
