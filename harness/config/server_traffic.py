"""Checks the traffic settings that only a job against a server has: extra fields, headers and prompts made here."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from typing import Any

from harness.config.errors import InputError
from harness.config.secrets import looks_secret
from harness.config.spec import InferSpec
from harness.config.traffic import is_plain, shortest

MIN_INPUT_LEN = 8  # shorter random prompts would repeat
MAX_PROMPT_TOKENS = 200_000_000  # of those that are made before the clock starts, at about 6 bytes each
MAX_BODY_CHARACTERS, MAX_BODY_DEPTH = 32_768, 16
_OUR_FIELDS = {
    "set infer.served_model": ("model",),
    "set infer.dataset": ("prompt", "messages", "prompt_embeds", "input_ids", "truncate_prompt_tokens"),
    "set infer.output_len": ("max_tokens", "max_completion_tokens", "max_new_tokens", "n_predict", "min_tokens"),
    "one streamed answer is timed": ("stream", "stream_options", "n", "n_cmpl", "best_of", "use_beam_search", "echo"),
}
_OUR_HEADERS = (
    "content-length",
    "content-type",
    "content-encoding",
    "transfer-encoding",
    "accept-encoding",
    "connection",
)


def check_secrets_are_named(section: Mapping[str, Any], here: bool) -> None:
    """These errors quote no value, which may be the secret itself."""
    headers = _stated(section, "headers")
    for name, variable in headers.items():
        if not re.fullmatch(r"[A-Za-z][\w-]{0,127}", str(name), re.ASCII):
            raise InputError("a header's name is letters, digits and hyphens, as in infer.headers.X-Team=TEAM_ID.")
        if not (isinstance(variable, str) and re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII)):
            raise InputError(f"infer.headers.{name} takes the name of an environment variable, not the value.")
        if here and not os.environ.get(variable, "").strip():
            raise InputError(f"the variable that infer.headers.{name} names is not set. Export the value in it.")
    for name, value in _stated(section, "extra_body").items():
        if isinstance(value, str) and looks_secret(str(name)) and "token" not in str(name).lower():
            raise InputError(f"infer.extra_body.{name} would be stored with the result. Send it by infer.headers.")


def with_server_traffic(infer: InferSpec, data: Mapping[str, Any], has_tokenizer: bool) -> InferSpec:
    """A null drops a field or a header that a file or a stored job sets."""
    _check_prompts(infer, data["path"], has_tokenizer)
    headers = _stated(vars(infer), "headers")
    names = [name.lower() for name in headers]
    for name in headers:
        if name.lower() in _OUR_HEADERS:
            raise InputError(f"infer.headers.{name} cannot be set: the client chooses it.")
        if names.count(name.lower()) > 1:
            raise InputError(f"infer.headers.{name} is set twice: a header's case does not count.")
    if "authorization" in names and infer.api_key_env != InferSpec.api_key_env:
        raise InputError("infer.api_key_env would do nothing: infer.headers sets Authorization.")
    return dataclasses.replace(infer, headers=headers, extra_body=_extra_body(_stated(vars(infer), "extra_body")))


def _stated(section: Mapping[str, Any], name: str) -> dict[str, Any]:
    values = section.get(name) or {}
    if not isinstance(values, Mapping):
        raise InputError(f"infer.{name} takes names and values, as in infer.{name}.NAME=VALUE.")
    return {key: value for key, value in values.items() if value is not None}


def _check_prompts(infer: InferSpec, text: str | None, has_tokenizer: bool) -> None:
    if text and infer.dataset:
        raise InputError("data.path would do nothing: infer.dataset gives the prompts.")
    if text and not has_tokenizer:
        raise InputError("data.path needs data.tokenizer: a tokenizer.json, its folder or a Hugging Face id.")
    own = shortest(infer.input_len, infer.input_spread) - infer.prefix_len
    if own < MIN_INPUT_LEN and not infer.trace:
        left = f" leaves a prompt {own} token(s) of its own" if own != infer.input_len else ""
        raise InputError(
            f"infer.input_len={infer.input_len}{left}: prompts below {MIN_INPUT_LEN} tokens would repeat, "
            "and measure the server's prefix cache."
        )
    ahead = infer.warmup + (infer.requests if is_plain(infer) else 0)
    if (tokens := ahead * infer.input_len) > MAX_PROMPT_TOKENS:
        raise InputError(
            f"the prompts would hold {tokens:,} tokens, past the limit of {MAX_PROMPT_TOKENS:,}. Lower infer.requests."
        )


def _extra_body(fields: dict[str, Any]) -> dict[str, Any]:
    for way_out, names in _OUR_FIELDS.items():
        if name := next((name for name in names if name in fields), None):
            raise InputError(f"infer.extra_body.{name} would change what is measured: {way_out}.")
    if not isinstance(fields.get("ignore_eos", False), bool):
        raise InputError("infer.extra_body.ignore_eos takes true or false.")
    if _depth(fields) > MAX_BODY_DEPTH:
        raise InputError(f"infer.extra_body is nested past the limit of {MAX_BODY_DEPTH} levels.")
    try:
        written = json.dumps(fields, allow_nan=False)
    except (ValueError, TypeError):
        raise InputError("infer.extra_body holds a value that JSON cannot, such as nan or inf.") from None
    if len(written) > MAX_BODY_CHARACTERS:
        raise InputError(f"infer.extra_body is past the limit of {MAX_BODY_CHARACTERS:,} characters.")
    return dict(json.loads(written))  # as it is sent and stored, with text for keys


def _depth(value: Any) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if items is None else 1 + max(map(_depth, items), default=0)
