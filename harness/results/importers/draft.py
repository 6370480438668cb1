"""What every imported result has in common."""

import contextlib
import hashlib
import json
from datetime import UTC, datetime
from typing import Any

from harness.config.declared import Declared
from harness.metrics.readings import Missing
from harness.results.flags import Flag
from harness.results.importers.source import Source
from harness.results.record import Result

ID_PREFIX = "imported-"
_PLAUSIBLE = (1e-12, 1e18)  # so that no product or ratio of figures overflows
ABSENT = Missing("import found no such figure in the file")
ImportFlag = Flag  # an earlier name, which outside programs may use


def begin(source: Source, kind: str, workload: str, declared: Declared, identity: Any, started: Any = None) -> Result:
    """`identity` is what the result was read from. It alone decides the id, so a second import finds the first."""
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    started_at = utc_time(started)
    if started and not started_at:
        source.note("dated at the import, since the date cannot be read", repr(str(started)[:40]))
    result = Result(
        id=f"{ID_PREFIX}{kind}-{digest[:12]}",
        workload=workload,
        started_at=(started_at or datetime.now(UTC)).isoformat(timespec="milliseconds"),
        basis="imported",
        config=declared.config(workload),
        system={"framework": declared.get("framework"), "framework_version": declared.get("version")},
        method=provenance(source, kind) | {"started_at": "from the file" if started_at else "the time of the import"},
    )
    if declared.model and declared.model.proxy:
        result.flag([(Flag.PROXY, f"the model has {declared.model.layers} layers here")])
    if declared.get("hardware") == "cpu":
        result.flag([(Flag.CPU, "no GPU was used")])
    return result


def provenance(source: Source, kind: str) -> dict[str, Any]:
    return {"source_format": kind, "source_file": source.path.name, "source_sha256": source.sha256}


def warn(result: Result, flag: Flag, finding: str) -> None:
    """With advice of its own, where the flag's is about running the job again."""
    if flag not in result.flags:
        result.flags.append(flag.value)
        result.findings[flag.value] = finding


def utc_time(text: Any) -> datetime | None:
    """Of an ISO 8601 time. One with no zone is taken for UTC."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (TypeError, ValueError, OverflowError):
        return None


def epoch_time(seconds: float | None) -> str | None:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(seconds, UTC).isoformat() if seconds else None
    return None


def json_after(line: str, marker: str) -> dict[str, Any]:
    """The object that follows the marker. Empty if it is cut short."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := json.JSONDecoder().raw_decode(line.partition(marker)[2].lstrip())[0], dict):
            return found
    return {}


def at(value: Any, *path: Any) -> Any:
    """A value deep in a document, or None."""
    for key in path:
        try:
            value = value[key] if isinstance(value, dict | list) else None
        except (LookupError, TypeError):
            return None
    return value


def positive(value: Any) -> float | None:
    """Tools write 0, NaN or null for what they did not measure."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if _PLAUSIBLE[0] < number < _PLAUSIBLE[1] and not isinstance(value, bool) else None


def needs(declared: Declared, *keys: str) -> Missing | None:
    """Names the overrides that would fill a metric."""
    lacking = [key for key in keys if declared.get(key) is None]
    return Missing(f"set {', '.join(lacking)}") if lacking else None
