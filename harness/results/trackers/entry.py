"""A result in the terms that every tracker shares: a name, tags, settings, figures and a loss curve."""

import hashlib
import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from harness.config.secrets import Secrets
from harness.results.finetuning import method_title
from harness.results.periods import moment_of
from harness.results.record import Result, flat_config
from harness.results.redaction import without_secrets

PROJECT = "gpu-harness"
_SOFTWARE = ("harness_commit", "harness_dirty", "framework", "framework_version", "driver", "cuda", "nccl", "container")
_MAX_NAME_LENGTH = 200


class Sent(StrEnum):
    NEW = "sent"
    UPDATED = "updated"
    SAME = "already there"


@dataclass(frozen=True)
class Entry:
    id: str
    key: str  # the same in every export, and fit for any tracker's ids and file names
    name: str  # holds the marks, since a chart's legend shows nothing else
    marks: list[str]  # the basis, any fine-tuning method, the flags, and a status other than ok
    started_unix_s: float
    status: str
    tags: dict[str, str]
    settings: dict[str, Any]
    figures: dict[str, float]  # an unknown one is left out
    losses: dict[int, float]  # by step, from 1

    def digest(self, with_tags: bool = True) -> str:
        return _digest([self.name, self.settings, self.figures, self.losses, with_tags and self.tags])


def entry_of(result: Result, secrets: Secrets) -> Entry:
    (result,), _ = without_secrets([result])
    said = (result.basis, method_title(result), *result.flags, result.status != "ok" and result.status)
    marks = [_plain(mark) for mark in said if isinstance(mark, str)]
    tags = {name: getattr(result, name) for name in ("id", "workload", "basis", "status", "error", "harness_version")}
    tags |= {"flags": ",".join(result.flags), "label": result.setting("label"), "started_at": result.started_at}
    tags |= {name: result.system.get(name) for name in _SOFTWARE} | {"source": result.method.get("source")}
    tags |= {f"libraries.{name}": version for name, version in (result.system.get("libraries") or {}).items()}
    settings = {key: value for key, value in flat_config(result.config).items() if key != "label"}
    losses = enumerate(result.metrics.get("losses") or (), start=1)
    return Entry(
        id=result.id,
        key=_digest(result.id),
        name=f"{_plain(result.id)} ({', '.join(marks)})",
        marks=marks,
        started_unix_s=_started_unix_s(result),
        status=result.status,
        tags={name: str(value) for name, value in _scalars(tags, secrets).items()},
        settings=_scalars(settings, secrets),
        figures=_figures(result),
        losses={step: loss for step, loss in losses if loss is not None},
    )


def _scalars(values: Mapping[str, Any], secrets: Secrets) -> dict[str, Any]:
    def scalar(value: Any) -> Any:
        if isinstance(value, int | float):
            return value
        text = secrets.hidden(value if isinstance(value, str) else json.dumps(value))
        return text.encode(errors="backslashreplace").decode()

    return {_plain(key): scalar(value) for key, value in values.items() if value not in (None, "")}


def _figures(result: Result) -> dict[str, float]:
    def numbers(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
        for name, value in values.items():
            if isinstance(value, dict):
                yield from numbers(value, f"{prefix}{name}.")
            elif isinstance(value, int | float):
                yield _plain(prefix + name), float(value)

    row = result.row()
    derived = {name: row[name] for name in ("tokens_per_s_ci95_low", "tokens_per_s_ci95_high", "last_loss")}
    return dict(numbers(result.metrics | derived, ""))


def _started_unix_s(result: Result) -> float:
    try:
        return max(moment_of(result.started_at).timestamp(), 0)
    except ValueError:  # a tracker needs a time; the `started_at` tag is absent
        return time.time()


def _plain(name: str) -> str:
    """An imported result chooses its own names, and they become folders and keys."""
    return re.sub(r"[^\w.-]|^\.", "_", name, flags=re.ASCII)[:_MAX_NAME_LENGTH] or "_"


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
