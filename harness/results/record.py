"""The Result: one run, as it is stored and as `--json` prints it."""

import dataclasses
import json
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from harness import __version__
from harness.config.spec import without
from harness.config.stored import up_to_date
from harness.metrics.definitions import METRICS
from harness.metrics.readings import Readings, split_missing
from harness.results.flags import Flag

SCHEMA = 1
REHEARSED = "rehearsed"  # the basis of a result from the null GPU
STATUSES = ("ok", "failed", "oom", "interrupted")
_SYSTEM_IN_A_ROW = ("framework", "framework_version", "harness_commit", "harness_dirty")
_SERIES = {name for name, metric in METRICS.items() if metric.unit == "series"}


class UnreadableResult(Exception):
    """A stored document is not a result that this version can read."""


@dataclass(kw_only=True)
class Result:
    schema: int = SCHEMA
    id: str
    workload: str
    started_at: str
    harness_version: str = __version__
    status: str = "ok"
    error: str | None = None
    basis: str = "measured"
    flags: list[str] = field(default_factory=list)
    findings: dict[str, str] = field(default_factory=dict)  # for each flag, what was seen and what to do
    metrics: dict[str, Any] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    method: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any]
    system: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._stored_config: dict[str, Any] | None = None  # if it lacks the settings that came after it

    @classmethod
    def begin(cls, config: dict[str, Any]) -> "Result":
        """A result for a job that starts now. Ids sort by time, and the random end keeps hosts apart."""
        now = datetime.now(UTC)
        keys = ("model", "precision") if "model" in config or "infer" in config else ("workload", "hardware")
        names = (re.sub(r"[^A-Za-z0-9_]", "_", _name_of(config, key))[:40] for key in keys)
        return cls(
            id=f"{now:%Y%m%d-%H%M%S}-{'-'.join(names)}-{secrets.token_hex(4)}",
            workload=config["workload"]["name"],
            started_at=now.isoformat(timespec="milliseconds"),
            config=config,
        )

    @classmethod
    def refused(cls, config: dict[str, Any], why: str, basis: str) -> "Result":
        """For a point of a sweep that cannot start. What was refused may be a number that JSON cannot hold."""
        result = cls.begin(json.loads(json.dumps(config | {"env": {}}), parse_constant=lambda _: None))
        result.status, result.error, result.basis = "failed", why, basis
        return result

    @classmethod
    def from_dict(cls, document: Any) -> "Result":
        if not isinstance(document, dict) or type(document.get("schema")) is not int:
            raise UnreadableResult("it is not a harness result")
        if document["schema"] > SCHEMA:
            raise UnreadableResult(f"its schema {document['schema']} needs a newer harness")
        for name, kind in _FIELD_TYPES.items():
            if not isinstance(document.get(name), kind):
                raise UnreadableResult(f"its {name} field is missing or damaged")
        if not all(isinstance(flag, str) for flag in document["flags"]):
            raise UnreadableResult("its flags field is damaged")
        result = cls(**{name: document.get(name) for name in _FIELD_TYPES})  # type: ignore[arg-type]
        if result.basis not in ("imported", "published") and (updated := up_to_date(result.config)) != result.config:
            result._stored_config, result.config = result.config, updated
        return result

    def to_dict(self) -> dict[str, Any]:
        """A result that was read is written as it was, without the defaults that brought its config up to date."""
        document = {name: getattr(self, name) for name in _FIELD_TYPES}
        if self._stored_config is not None and up_to_date(self._stored_config) == self.config:
            document["config"] = self._stored_config
        return document

    def row(self) -> dict[str, Any]:
        """Gives every metric and setting in one flat dictionary: a row of the CSV export, or of a DataFrame."""
        from harness.results.verdict import verdict_of  # which reads Results

        # A series would overflow a spreadsheet's cell.
        metrics, method = without(self.metrics, _SERIES), without(self.method, ("milestones",))
        interval, losses = metrics.pop("tokens_per_s_ci95", None), self.metrics.get("losses")
        low, high = interval if isinstance(interval, list) and len(interval) == 2 else (None, None)
        return {
            **{key: getattr(self, key) for key in ("id", "started_at", "status", "error", "basis", "flags")},
            **{key: self.setting(key) for key in ("workload", "model", "precision", "backend", "hardware", "gpus")},
            **flat_config(metrics),
            "tokens_per_s_ci95_low": low,
            "tokens_per_s_ci95_high": high,
            "last_loss": losses[-1] if isinstance(losses, list) and losses else None,
            **{f"method.{key}": value for key, value in method.items()},
            **{f"system.{key}": self.system[key] for key in _SYSTEM_IN_A_ROW if key in self.system},
            **flat_config(self.config),
            "verdict": verdict_of(self),
        }

    def record(self, readings: Readings) -> None:
        self.metrics, self.missing = split_missing(readings)

    def flag(self, findings: Iterable[tuple[Flag, str]]) -> None:
        """Raise each flag. The first sighting of a kind is the one described."""
        for flag, seen in findings:
            if flag not in self.flags:
                self.flags.append(flag.value)
                self.findings[flag.value] = f"{seen}. {flag.advice}"

    def setting(self, key: str) -> Any:
        """A config value by its dotted key. A group, such as `model`, gives its name."""
        value: Any = self.config
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value["name"] if isinstance(value, dict) and "name" in value else value


def flat_config(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The config by dotted key, as overrides spell it."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and not prefix
        flat |= flat_config(value, f"{key}.") if nested else {prefix + key: value}
    return flat


def _name_of(config: dict[str, Any], group: str) -> str:
    served = group == "model" and (config.get("infer") or {}).get("served_model")
    return (config.get(group) or {"name": served or "unknown"})["name"] or "auto"


_FIELD_TYPES: dict[str, Any] = {
    item.name: item.type if item.name == "error" else getattr(item.type, "__origin__", item.type)
    for item in dataclasses.fields(Result)
}
