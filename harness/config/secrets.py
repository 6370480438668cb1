"""Knows a secret by its variable's name, by its value in this shell, or by its shape, so that none is stored."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from harness.config.errors import InputError

HIDDEN = "<secret>"
_TELLING_LENGTH = 8  # a shorter value is part of honest text by chance
_NAME = re.compile(
    r"PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY|TOKEN(_|$)|(^|_)(KEY|PASS|PAT|AUTH)$|_PWD$",
    re.IGNORECASE,
)
_NAME_OF_NO_SECRET = re.compile(  # a quantity, a tokenizer's token, or where a secret lies
    r"(^|_)((MAX|MIN|NUM|PER|EOS|BOS|PAD)_TOKEN|(CACHE|SORT|TEXT|PUBLIC)_KEY)(_|$)|^GOOGLE_APPLICATION_CREDENTIALS$"
    r"|_(LEN|LENGTH|COUNT|SIZE|LIMIT|BUDGET|FILE|PATH|DIR)$",
    re.IGNORECASE,
)
_SWITCH = re.compile(r"|0|1|true|false|yes|no|on|off", re.IGNORECASE)
_SHAPE = re.compile(
    r"(?<=://)[^\s/:@]{0,256}:[^\s/]{1,256}(?=@)"  # a password in a URL
    r"|(?i:(?<=[?&])(?:access_token|token|api_?key|password|sig|x-amz-signature)=)[^\s&]{8,}"
    r"|\bBearer [\w.~+/-]{20,}|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*"
    r"|\b(?:hf_|gh[pousr]_)[A-Za-z0-9]{30,}|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\beyJ[\w-]{8,512}\.eyJ[\w.-]{16,}"
    r"|(?<![\w-])(?:nvapi-|sk-|glpat-|github_pat_|xox[abp]-|AIza|wandb_v1_)(?=[\w-]{0,256}[A-Za-z0-9]{16})[\w-]{20,}",
    re.ASCII,
)
_NO_KEY = re.compile(r"[a-z]{8,11}|/.*")  # a placeholder or a mode, such as `disabled`; or where a secret lies
_PROXY_LOGIN = re.compile(r"[^\s:@/]+:[^\s@]+@")  # a proxy's address needs no scheme


def looks_secret(variable: str) -> bool:
    """By its name alone."""
    return bool(_NAME.search(variable)) and not _NAME_OF_NO_SECRET.search(variable)


class Secrets:
    """Those of this shell, and whatever has the shape of one."""

    def __init__(self) -> None:
        values = (value.strip() for name, value in os.environ.items() if looks_secret(name))
        telling = (value for value in values if len(value) >= _TELLING_LENGTH and not _NO_KEY.fullmatch(value))
        self._values = sorted(telling, key=len, reverse=True)

    def hidden(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        return _SHAPE.sub(HIDDEN, text)

    def are_in(self, text: str, variable: str = "") -> bool:
        """`variable` is the environment variable that holds the text, if one does."""
        if variable.lower().endswith("proxy") and _PROXY_LOGIN.match(text):
            return True
        return (looks_secret(variable) and not _SWITCH.fullmatch(text)) or self.hidden(text) != text


def refuse_secrets(values: Mapping[str, Any], on_kubernetes: bool = False) -> None:
    """In any setting. The error quotes nothing, and stops a whole sweep, since refused points are stored too."""
    secrets = Secrets()
    way_out = "Name a Secret in cluster.secrets" if on_kubernetes else "Export secrets in the shell instead"
    for key, text in _texts(values, ""):
        section, _, name = key.rpartition(".")
        variable = name if section in ("env", "cluster.env") else ""
        if secrets.are_in(text, variable):
            drop = f" {key}=null drops one that a file or a stored job sets." * (section == "env")
            raise InputError(f"{key} looks like a secret, and would be stored with the job. {way_out}.{drop}")


def refuse_secret_interpolation(variable: str) -> None:
    if looks_secret(variable):
        raise InputError(
            f"${{oc.env:{variable}}} would be stored with the result. Ranks inherit the shell's variables, so drop it."
        )


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str) or (value is not None and key.startswith(("env.", "cluster.env."))):
        yield key, str(value)
