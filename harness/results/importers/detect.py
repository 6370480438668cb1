"""Tells a file's format from its content."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness.config.declared import FABRIC_KEYS, Declared
from harness.config.errors import InputError
from harness.results.importers import (
    aiperf,
    aiperf_csv,
    google,
    hf_trainer,
    nccl_tests,
    own_csv,
    own_json,
    table,
    trace,
    vllm,
)
from harness.results.importers.draft import ID_PREFIX
from harness.results.importers.logs import FORMATS, read_log
from harness.results.importers.nccl_output import MARKERS as NCCL_MARKERS
from harness.results.importers.printed import read_summaries
from harness.results.importers.serving_table import SERVING_TABLE
from harness.results.importers.source import Source
from harness.results.importers.trtllm import TRTLLM
from harness.results.record import Result
from harness.results.sheets import MAX_TITLE_ROWS, column_name
from harness.traces.formats import begins_as_trace, refuse_other_profilers

_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{\]])')
_JSON_FORMATS = (own_json, google, vllm, aiperf, hf_trainer)
_SUMMARIES = (SERVING_TABLE, TRTLLM, hf_trainer.HF_TRAINER)
_KNOWN = (
    "It reads logs of Megatron, NeMo, torchtitan, MaxText and MLPerf that hold a step, the summary of transformers' "
    "Trainer, results of vLLM, SGLang, AIPerf, GenAI-Perf and trtllm-bench, the output of nccl-tests, Google's goodput "
    "events, traces of PyTorch's profiler, our JSON and CSV exports, and a table with one of the columns "
    f"{', '.join(table.SPEEDS)}."
)
_TRAINING = {"pretrain", "finetune"}
_ONLY_FOR = {  # by a key, or else by its section
    **dict.fromkeys(("train.warmup", "workload", "recipe", "finetune"), _TRAINING),
    **{key: {"bench"} for key in FABRIC_KEYS},
    "step_time_s": {"goodput"},
    "infer": {"inference"},
    "train": {*_TRAINING, "goodput"},
}


class Imported(NamedTuple):
    result: Result
    replaces: bool  # a run from our own export never replaces the stored one, which may hold more


def read_results(path: Path, declared: Declared, warn: Callable[[str], object] = warnings.warn) -> list[Imported]:
    """Every result in the file, or an InputError and none. `warn` hears of each row or date that was left out."""
    source = trace.TraceFolder(path) if path.is_dir() else Source(path)
    if not (results := _read(source, declared)):
        raise InputError(f"{path} holds no run.")
    workloads = {result.workload for result in results}
    for key in declared.settings:
        if not workloads & (_ONLY_FOR.get(key) or _ONLY_FOR.get(key.partition(".")[0], workloads)):
            raise InputError(f"{key} would do nothing: {path} holds a run of workload={results[0].workload}.")
    distinct: dict[str, Result] = {}
    for number, result in enumerate(results, start=1):
        if result.id in distinct:
            source.note("in place of an earlier run with the same content or id", f"run {number}")
        distinct[result.id] = result
    for note in source.notes():
        warn(note)
    return [
        Imported(result, result.method.get("source_sha256") == source.sha256 and result.id.startswith(ID_PREFIX))
        for result in distinct.values()
    ]


def _read(source: Source, declared: Declared) -> list[Result]:
    if isinstance(source, trace.TraceFolder) or begins_as_trace(source.head):
        return trace.read(source, declared)
    if not source.head:
        raise InputError(f"{source.path} is empty.")
    if source.head.startswith("PK\x03\x04"):
        raise InputError(f"{source.path} is a workbook or an archive. Save it as CSV, or unpack it.")
    refuse_other_profilers(source.path, source.head)
    if _JSON_START.match(source.head):
        return _read_json(source, declared)
    for line in source.head.splitlines()[: MAX_TITLE_ROWS + 1]:
        names = {column_name(cell) for cell in re.split(r"[,;\t|]", line)}
        if names >= set(own_csv.REQUIRED):
            return own_csv.read(source, declared)
        if column := table.speed_column(names):
            return table.read(source, column, declared)
        if aiperf_csv.recognises(names, source.head):
            return aiperf_csv.read(source, declared)
    if source.head.strip() == "id":  # the export of an empty store
        return []
    if results := _read_printed(source, declared):
        return results
    raise InputError(f"{source.path} is in no format that import knows. {_KNOWN}")


def _read_printed(source: Source, declared: Declared) -> list[Result]:
    markers = [each.marker for each in FORMATS] + [each.marker for each in _SUMMARIES]
    if not source.holds([*markers, *NCCL_MARKERS]):
        return []  # one quick pass over a large file that holds nothing
    if result := read_log(source, declared):
        return [result]
    return read_summaries(source, _SUMMARIES, declared) or nccl_tests.read(source, declared)


def _read_json(source: Source, declared: Declared) -> list[Result]:
    try:
        documents = source.documents()
    except InputError:
        if results := _log_that_begins_as_json(source, declared):
            return results
        raise
    for reader in _JSON_FORMATS:
        known = [isinstance(document, dict) and reader.recognises(document) for document in documents]
        if all(known):
            return reader.read(source, documents, declared)
        if any(known):
            raise InputError(f"{source.path}: record {known.index(False) + 1} lacks fields that the others have.")
    if results := _log_that_begins_as_json(source, declared):
        return results
    raise InputError(f"{source.path} is JSON in no format that import knows. {_KNOWN}")


def _log_that_begins_as_json(source: Source, declared: Declared) -> list[Result]:
    """A program may print its config first. One long line is JSON alone, and an export can quote a step."""
    if "\n" not in source.head.strip() or '"harness_version"' in source.head:
        return []
    return _read_printed(source, declared)
