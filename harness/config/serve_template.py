"""A file of conf/serve: how to start one kind of server. Its words become a list of arguments, and meet no shell."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.config.catalog import Catalog
from harness.config.errors import InputError, suggestion
from harness.config.secrets import refuse_secrets
from harness.config.spec import from_dict, without

PLACEHOLDERS = (
    "model", "name", "revision", "load_format", "host", "port", "gpus", "devices", "context", "concurrency",
    "total_context", "options",
)  # fmt: skip
_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_WORD_LISTS = ("command", "with_revision", "with_several_gpus", "fixed")
_SECRET_FLAG = re.compile(r"--(\w+-)*(api-key|hf-token)|-hft")


@dataclass(frozen=True, kw_only=True)
class ServeTemplate:
    framework: str
    command: tuple[str, ...]
    model_format: str = "hf"  # or gguf
    with_revision: tuple[str, ...] = ()
    with_several_gpus: tuple[str, ...] = ()
    precisions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # what it can turn unquantized weights into
    precision_notes: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)  # written to the file that {options} names
    fixed: tuple[str, ...] = ()  # flags that would make the result's settings untrue
    env: Mapping[str, str] = field(default_factory=dict)
    ready_path: str = "/health"
    version_path: str | None = None
    version_key: str = "version"

    def uses(self, placeholder: str) -> bool:
        return f"{{{placeholder}}}" in json.dumps([self.command, self.options, self.env])


def read_template(name: str, catalog: Catalog) -> ServeTemplate:
    if name not in (known := catalog.options("serve")):
        raise InputError(f"infer.serve: unknown server {name[:60]!r}. {suggestion(name, known)}")
    stated = {key: value for key, value in catalog.stated("serve", name).items() if value is not None}
    try:
        return _checked({"framework": name} | without(stated, ("name",)))
    except InputError as error:
        raise InputError(f"serve/{name}.yaml: {error}") from None


def filled(value: Any, values: Mapping[str, object]) -> Any:
    """In one pass, so that braces in a path stay as they are."""
    if isinstance(value, str):
        return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), value)
    if isinstance(value, Mapping):
        return {key: filled(item, values) for key, item in value.items()}
    return [filled(item, values) for item in value] if isinstance(value, list | tuple) else value


def check_added(arguments: Sequence[str], template: ServeTemplate) -> None:
    """Refuses those that would change what the result says was run. A parser may take a flag's start for the flag."""
    if not all(isinstance(word, str) and "\0" not in word for word in arguments):
        raise InputError("infer.serve_args takes a list of words. Put quotes around one that holds JSON.")
    fixed = [_flag_of(word) for word in template.fixed]
    for word in arguments:
        flag = _flag_of(word)
        if flag.startswith("-") and " " in flag:
            raise InputError("infer.serve_args: a flag and its value are two words. Write '[--flag,value]'.")
        if flag in fixed or (re.match(r"--\w", flag) and any(each.startswith(flag) for each in fixed)):
            raise InputError(
                f"infer.serve_args: {flag} would change what the result says was run. Use model, precision and gpus, "
                "or copy the template into your --config-dir."
            )


def check_no_key(arguments: Sequence[object], setting: str) -> None:
    if any(_SECRET_FLAG.fullmatch(_flag_of(str(word))) for word in arguments):
        raise InputError(f"{setting} is stored with the result, so it may hold no key. Export it in the shell instead.")


def _flag_of(word: str) -> str:
    return re.split(r"[=.]", word)[0].replace("_", "-")


def _checked(stated: dict[str, Any]) -> ServeTemplate:
    keys = [each.name for each in dataclasses.fields(ServeTemplate)]
    for key, value in stated.items():
        if key not in keys:
            raise InputError(f"unknown key {str(key)[:60]}. {suggestion(str(key), keys)}")
        if key in _WORD_LISTS:
            stated[key] = _words(value, key)
        elif key not in ("precisions", "precision_notes", "options", "env"):
            if not isinstance(value, str) or (key.endswith("_path") and not re.fullmatch(r"/[!-~]*", value)):
                raise InputError(f"{key} must be {'a path such as /health' if key.endswith('_path') else 'text'}.")
        elif not isinstance(value, dict):
            raise InputError(f"{key} must hold `NAME: VALUE` lines.")
        elif key == "precisions":
            stated[key] = {name: _words(words, f"precisions.{name}") for name, words in value.items()}
        elif key != "options":
            stated[key] = dict(zip(map(str, value), _words(list(value.values()), key), strict=True))
    if not stated.get("command"):
        raise InputError("it needs a command.")
    template = from_dict(ServeTemplate, stated)
    if template.model_format not in ("hf", "gguf"):
        raise InputError("model_format must be hf or gguf.")
    if bad := [name for name in template.env if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        raise InputError(f"env: {bad[0][:60]!r} is not the name of a variable.")
    if unknown := sorted(set(_PLACEHOLDER.findall(json.dumps(stated, default=str))) - set(PLACEHOLDERS)):
        raise InputError(f"unknown placeholder {{{unknown[0]}}}. {suggestion(unknown[0], PLACEHOLDERS)}")
    for needed in ("model", "port", *["options"] * bool(template.options)):
        if not template.uses(needed):
            raise InputError(f"its command must pass {{{needed}}} to the server.")
    check_no_key(template.command, "command")
    refuse_secrets(stated)
    return template


def _words(value: Any, key: str) -> list[str]:
    if not isinstance(value, list):
        raise InputError(f"{key} must be a list of words, such as [--flag, value]. No shell splits it.")
    if any(type(word) not in (str, int, float) or "\0" in str(word) for word in value):
        raise InputError(
            f'{key}: put quotes around words such as "off", "true" and "{{port}}", which YAML reads itself.'
        )
    return [str(word) for word in value]
