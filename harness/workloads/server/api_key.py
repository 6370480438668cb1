"""The API key and the values of `infer.headers`, which go into headers and nowhere else."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.config.errors import InputError
from harness.results.table import printable

_TELLING_LENGTH = 8
_MAX_MESSAGE = 400


@dataclass(frozen=True)
class ApiKey:
    value: str = field(repr=False)
    others: Mapping[str, str] = field(default_factory=dict, repr=False)  # by header

    @classmethod
    def from_environment(cls, variable: str, headers: Mapping[str, str] | None = None) -> "ApiKey":
        """`headers` names each header's variable."""
        return cls(_value_of(variable), {name: _value_of(its) for name, its in (headers or {}).items()})

    @property
    def headers(self) -> dict[str, str]:
        bearer = self.value and "authorization" not in map(str.lower, self.others)
        return ({"Authorization": f"Bearer {self.value}"} if bearer else {}) | dict(self.others)

    def is_in(self, text: str) -> bool:
        """A short key, such as `test`, is a placeholder that an honest name may contain."""
        return any(len(value) >= _TELLING_LENGTH and value in text for value in (self.value, *self.others.values()))

    def safe(self, text: str) -> str:
        """A server's words on one short line. Parts of a value go too, since an echo may be cut short or escaped."""
        text = text[: 4 * _MAX_MESSAGE]
        letters = list(text)
        for value in filter(None, (self.value, *self.others.values())):
            span = min(len(value), _TELLING_LENGTH)
            for start in range(len(text) - span + 1):
                if text[start : start + span] in value:
                    letters[start : start + span] = "*" * span
        return " ".join(printable("".join(letters[:_MAX_MESSAGE])).split())


def _value_of(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"the key in {variable} holds a character that an HTTP header cannot.")
    return value
