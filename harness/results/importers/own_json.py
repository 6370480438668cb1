"""Our JSON exports and result files, which come back as they were."""

import json
import re
from collections.abc import Sequence
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.config.spec import ModelSpec, from_dict
from harness.config.validate_model import check_model
from harness.results.importers.source import Source
from harness.results.record import STATUSES, Result, UnreadableResult
from harness.results.shapes import misfit

_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,199}", re.ASCII)


def recognises(document: dict[str, Any]) -> bool:
    return "schema" in document and "id" in document


def read(source: Source, documents: Sequence[dict[str, Any]], declared: Declared) -> list[Result]:
    refuse_overrides(source, declared)
    return [restored(document, f"{source.path}, run {n}") for n, document in enumerate(documents, start=1)]


def refuse_overrides(source: Source, declared: Declared) -> None:
    if declared.settings:
        key = next(iter(declared.settings))
        raise InputError(f"{source.path} is our own export, whose runs keep their settings. Leave out {key}.")


def restored(document: dict[str, Any], where: str) -> Result:
    try:
        result = Result.from_dict(document)
        json.dumps(document, allow_nan=False)
    except UnreadableResult as error:
        raise InputError(f"{where}: {error}.") from None
    except ValueError:
        raise InputError(f"{where}: it holds a number that is not finite.") from None
    if problem := misfit(result):
        raise InputError(f"{where}: {problem}.")
    if result.status == "ok":
        _check_model(result.config.get("model"), where)
    if not _ID.fullmatch(result.id):
        raise InputError(f"{where}: the id {result.id[:60]!r} cannot name a folder in the store.")
    if result.status not in STATUSES:
        raise InputError(f"{where}: its status {result.status[:40]!r} is none of {', '.join(STATUSES)}.")
    return result


def _check_model(values: Any, where: str) -> None:
    try:
        model = from_dict(ModelSpec, values or {})
    except TypeError:  # only a name, as a server's or an import's may be
        return
    try:
        check_model(model)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
