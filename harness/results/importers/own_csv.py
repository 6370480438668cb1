"""Our CSV exports, also after a spreadsheet has saved them again."""

import contextlib
import json
import re
import typing
from datetime import UTC, datetime
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.config.schema import declared_types
from harness.metrics.readings import Missing, Readings
from harness.results.dates import read_dates
from harness.results.export import RANKS, unguarded
from harness.results.finetuning import PARTS_OF_PACKS
from harness.results.flags import Flag
from harness.results.importers.draft import provenance, utc_time
from harness.results.importers.own_json import refuse_overrides, restored
from harness.results.importers.source import Source
from harness.results.importers.table import cell_number
from harness.results.record import Result
from harness.results.sheets import column_name, read_table

REQUIRED = ("id", "started_at", "status", "basis", "flags", "workload")
_GROUPS = ("workload", "model", "precision", "backend", "hardware")
_NOT_METRICS = (*REQUIRED, "error", "verdict", "last_loss", "tokens_per_s_ci95_low", "tokens_per_s_ci95_high")
_TEXTS = tuple[str, ...]  # a cell alone cannot tell a list of texts from a text
_TEXT_METRICS = {"energy_method": str, "fits": bool} | dict.fromkeys(
    ("throttle_reasons", "extrapolations", "outliers"), _TEXTS
)
_METHOD_LISTS = ("extensions_sent", "declared", "skipped_checkpoints", "not_restored")
_AMOUNT = re.compile(r"_(s|ms|w|j|bytes|gpu|joule|token|tokens|mean|share)$|^mfu|goodput$|^restarts$")
_TRAINING = ("step_time_s", "tokens_per_s", "tokens_per_s_per_gpu", "model_tflops_per_gpu", "mfu", "mfu_bf16")
_SERVING = ("output_tokens_per_s", "output_tokens_per_s_per_gpu", "ttft_ms", "tpot_ms", "e2e_ms")
_DEVICE = ("peak_memory_bytes", "power_w", "energy_j", "tokens_per_joule")
_EXPECTED = {
    "pretrain": (*_TRAINING, *_DEVICE),
    "finetune": (*_TRAINING, *_DEVICE, *PARTS_OF_PACKS),
    "goodput": (*_TRAINING, *_DEVICE, "goodput", "wall_s", "restarts"),
    "inference": (*_SERVING, *_DEVICE),
}
_TRUTH = {"true": True, "wahr": True, "vrai": True, "false": False, "falsch": False, "faux": False}


def read(source: Source, declared: Declared) -> list[Result]:
    refuse_overrides(source, declared)
    headers, rows = read_table(source.path, REQUIRED)
    keys = [_key(unguarded(header)) for header in headers]
    cells = ({key: cell for key, cell in zip(keys, row, strict=True) if key and cell} for row in rows)
    return [_result(source, row, f"{source.path}, run {n}") for n, row in enumerate(cells, start=1)]


def _key(header: str) -> str:
    section, dot, name = header.partition(".")
    section = column_name(section)
    return section + dot + (name if section == "env" else name.lower().replace(" ", "_"))


def _result(source: Source, row: dict[str, str], where: str) -> Result:
    if lacking := [key for key in ("id", "status", "basis", "workload") if key not in row]:
        raise InputError(f"{where} has no {lacking[0]}.")
    flags = [flag.strip() for flag in row.get("flags", "").split(";") if flag.strip()]
    result = Result(
        id=str(row["id"]),
        workload=str(row["workload"]),
        started_at=_started_at(source, row),
        status=str(row["status"]),
        error=unguarded(row["error"]) if "error" in row else None,
        basis="imported" if row["basis"] == "measured" else str(row["basis"]),  # a sheet can have been edited
        flags=flags,
        findings=dict.fromkeys(flags, "") | {flag.value: flag.advice for flag in Flag if flag in flags},
        config={group: {"name": unguarded(row[group])} for group in _GROUPS if group in row},
    )
    metrics: Readings = {}
    types = declared_types()
    for key, cell in row.items():
        section, _, name = key.partition(".")
        place = f"{where}, {key}"
        if key in _NOT_METRICS or key in _GROUPS:
            continue
        if section == "system":
            result.system[name] = _value(cell, bool if name == "harness_dirty" else str, place)
        elif section == "method":
            result.method[name] = _method_value(name, cell, place)
        elif section == RANKS:
            ranks = _value(cell, Any, place)
            metrics[RANKS] = [*metrics.get(RANKS, ()), *(ranks if isinstance(ranks, list) else [ranks])]
        elif section in types and not (key == "faults" and cell.startswith("[")):
            _put(result.config, key, _value(cell, str if section == "env" else types.get(key, Any), place))
        else:
            _put(metrics, key, _metric_value(key, cell, place))
    low, high = (cell_number(row.get(f"tokens_per_s_ci95_{end}", ""), where) for end in ("low", "high"))
    if low and high:
        metrics["tokens_per_s_ci95"] = [low, high]
    absent = dict.fromkeys(_EXPECTED.get(result.workload, ()), Missing("its cell in the export is empty"))
    result.record(absent | metrics)
    result.method = provenance(source, "csv") | result.method
    return restored(result.to_dict(), where)


def _started_at(source: Source, row: dict[str, str]) -> str:
    """A spreadsheet may have respelled the date, day or month first. The id holds it too."""
    from_id = re.sub(r"^(\d{8})-(\d{6})-.*", r"\1T\2", row["id"])
    cell = row.get("started_at", "")
    known = utc_time(cell) or utc_time(from_id)
    readings = [known] if known else read_dates([cell])[cell]
    if len(readings) != 1:
        source.note("dated at the import, since the date is unclear (write it as 2026-01-31)", row["id"][:80])
    return (readings[0] if len(readings) == 1 else datetime.now(UTC)).isoformat(timespec="milliseconds")


def _put(values: dict[str, Any], key: str, value: Any) -> None:
    section, dot, name = key.partition(".")
    if dot and not isinstance(values.get(section), dict):
        values[section] = {}
    (values[section] if dot else values)[name or section] = value


def _metric_value(key: str, cell: str, where: str) -> Any:
    value = _value(cell, float if _AMOUNT.search(key.partition(".")[0]) else _TEXT_METRICS.get(key, Any), where)
    return [value] if key.endswith("_by_rank") and isinstance(value, int | float) else value


def _method_value(name: str, cell: str, where: str) -> Any:
    if name in _METHOD_LISTS:
        return _value(cell, _TEXTS, where)
    is_text = name.endswith(("sha256", "version", "file", "name")) and name != "profile"
    return _value(cell, str if is_text else Any, where)


def _value(cell: str, kind: Any, where: str) -> Any:
    kinds = {kind, *typing.get_args(kind)}
    if typing.get_origin(kind) is tuple:
        listed = re.split(";(?! )", unguarded(cell))  # one in a sentence has a space after it
        return [_value(item, int, where) for item in listed] if int in kinds else listed
    if str in kinds or typing.get_origin(kind) is typing.Literal:
        return unguarded(cell)
    if cell.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(cell)
    if re.fullmatch(r"[\d.e+-]+(;[\d.e+-]+)+", cell):
        return [_value(part, Any, where) for part in cell.split(";")]
    if cell.lower() in _TRUTH:
        return _TRUTH[cell.lower()]
    try:
        number = cell_number(cell, where)
    except InputError:
        if kinds & {int, float} or re.fullmatch(
            r"[-+]?\d{1,3}[.,]\d{3}|#[A-Z].*", cell
        ):  # ambiguous, or a formula's error
            raise
        return unguarded(cell)
    return int(number) if number is not None and number.is_integer() and abs(number) < 2**53 else number
