"""Turns a dataset's messages into the text that a model reads, through the chat template beside its tokenizer."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from harness.config.errors import InputError, first_line
from harness.config.hub import ModelFiles
from harness.config.text_files import read_json_object, read_text

Messages = Sequence[tuple[str, str]]
ANSWER = "\ue000answer\ue000"  # stands for an answer, whose tokens only the run will know
OPENS, CLOSES = "\ue000opens\ue000", "\ue000closes\ue000"  # stand around the text to train on
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
_TODAY = datetime.date(2025, 1, 1)  # some templates state the date, and a run's prompts must not change with it


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        def refuse(message: str) -> NoReturn:
            raise ValueError(message)

        def as_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:  # Jinja's own escapes HTML
            return json.dumps(value, ensure_ascii=ensure_ascii, **options)

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = as_json
        jinja.filters["generation"] = lambda text: f"{OPENS}{text}{CLOSES}"
        jinja.globals.update(special_tokens, raise_exception=refuse, strftime_now=_TODAY.strftime)
        try:
            self._template = jinja.from_string(_GENERATION.sub(_as_filter, source))
        except Exception as error:  # a template too deep for Python's parser raises other errors than Jinja's
            raise InputError(f"data.tokenizer: its chat template cannot be read: {first_line(error)}.") from None

    def render(self, messages: Sequence[Mapping[str, Any]], to_answer: bool, options: Mapping[str, Any]) -> str:
        """The template's `generation` blocks come between `OPENS` and `CLOSES`. A template can raise any error."""
        stated = {"messages": messages, "add_generation_prompt": to_answer, "tools": None, "documents": None}
        return self._template.render({**options, **stated})

    def new_text(self, conversation: Messages, number: int) -> str:
        """All that follows the last `ANSWER`, or the whole of a first turn, up to where the model answers."""
        messages = [{"role": role, "content": text} for role, text in conversation]
        try:
            text = unmarked(self.render(messages, to_answer=True, options={}))
        except Exception as error:  # a template can raise any
            raise InputError(
                f"infer.dataset: the chat template of data.tokenizer refuses request {number}: {first_line(error)}."
            ) from None
        if ANSWER not in text and ("assistant", ANSWER) in conversation:
            raise InputError("data.tokenizer: its chat template leaves out earlier answers. Try infer.turns=1.")
        return text.rpartition(ANSWER)[2]


def unmarked(text: str) -> str:
    return text.replace(OPENS, "").replace(CLOSES, "")


def _as_filter(tag: re.Match[str]) -> str:
    """Jinja does not know transformers' `generation` block, which only marks the text to train on."""
    return tag[1] + ("endfilter" if tag[2] else "filter generation")


def find_chat_template(files: ModelFiles) -> ChatTemplate | None:
    path = files.find("tokenizer_config.json")
    settings = read_json_object(path, max_mib=64) if path else {}
    source = read_text(own, max_mib=1) if (own := files.find("chat_template.jinja")) else settings.get("chat_template")
    if isinstance(source, list):
        named = {each.get("name"): each.get("template") for each in source if isinstance(each, dict)}
        source = named.get("default", source)
    if source is None:
        return None
    if not isinstance(source, str):
        raise InputError(f"data.tokenizer: chat_template in {path} is neither text nor a list with a default.")
    tokens = {name: value for name, value in settings.items() if name.endswith("_token")}
    tokens = {name: value.get("content") if isinstance(value, dict) else value for name, value in tokens.items()}
    return ChatTemplate(source, {name: value for name, value in tokens.items() if isinstance(value, str)})
