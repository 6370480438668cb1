"""A trace of PyTorch's profiler, or a folder with one for each rank."""

import functools
import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

from harness import traces
from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.config.hardware_names import hardware_named
from harness.metrics.readings import Missing
from harness.metrics.throughput import RATES
from harness.results.flags import Flag
from harness.results.importers.draft import begin, epoch_time, warn
from harness.results.importers.source import Source
from harness.results.record import Result
from harness.results.store import RESULT_FILE
from harness.traces.formats import begins_as_trace

MAX_FILES = 4096
_NO_SPEED = Missing("a trace holds only steps that the profiler slowed")
_SPEEDS = {
    "pretrain": RATES,
    "finetune": RATES,
    "inference": ("ttft_ms", "tpot_ms", "e2e_ms", "output_tokens_per_s", "output_tokens_per_s_per_gpu"),
}
_YEAR_2017_S = 1.5e9  # an earlier time is not by the calendar's clock


class TraceFolder(Source):
    """Its notes and its name are the folder's, and its content is that of its traces."""

    def __init__(self, path: Path) -> None:
        self.path, self._notes = path, {}
        if (path / RESULT_FILE).exists():
            raise InputError(f"{path} is a run's folder. Name its {RESULT_FILE}, or one of its traces.")
        files = sorted(file for file in path.glob("[!.]*") if file.name.lower().endswith((".json", ".json.gz")))
        if len(files) > MAX_FILES:
            raise InputError(f"{path} is past the limit of {MAX_FILES:,} JSON files.")
        self.traces: list[Path] = []
        for source in map(Source, files):
            if begins_as_trace(source.head) or not source.head:  # an empty one is a rank's that was never written
                self.traces.append(source.path)
            else:
                self.note("left out, since it is no trace", source.path.name)
        if not self.traces:
            raise InputError(f"{path} is a folder with no trace named *.json or *.json.gz. Name one file.")

    @functools.cached_property
    def sha256(self) -> str:
        digests = sorted(Source(file).sha256 for file in self.traces)
        return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def read(source: Source, declared: Declared) -> list[Result]:
    if declared.get("train.warmup") is not None:
        raise InputError("train.warmup would do nothing: every whole step of a trace is read.")
    files = source.traces if isinstance(source, TraceFolder) else [source.path]
    digests = [traces.rank_profile(file) for file in files]
    _check_one_job(source.path, digests)
    readings, profile = traces.profile_readings([(digest["rank"], digest) for digest in digests])
    on_gpu = profile["source"] == "kernels"
    if on_gpu and declared.get("hardware") == "cpu":
        raise InputError(f"hardware=cpu contradicts {source.path}, which holds a GPU's kernels.")
    declared = declared.over(_stated(digests, declared, on_gpu), str(source.path))
    serves = "prefill_breakdown_s" in readings or any(key.startswith("infer.") for key in declared.settings)
    workload = "inference" if serves else declared.training_workload
    started_s = min(digest["started_s"] for digest in digests)
    started = epoch_time(started_s) if started_s > _YEAR_2017_S else None
    result = begin(source, "trace", workload, declared, source.sha256, started)
    slowdown = Missing("a trace holds no step without the profiler")
    result.record(dict.fromkeys(_SPEEDS[workload], _NO_SPEED) | readings | {"profiling_slowdown": slowdown})
    result.method["profile"] = profile | {"files": [], "memory_files": []}
    for note in profile.get("notes", ()):
        source.note("take care", note)
    if not on_gpu:
        warn(result, Flag.CPU, "the trace has no GPU event. Its times are those of the CPU's operators.")
    return [result]


def _check_one_job(path: Path, digests: list[dict[str, Any]]) -> None:
    for rank, count in Counter(digest["rank"] for digest in digests).items():
        if rank is not None and count > 1:
            raise InputError(f"{path} holds {count} traces of rank {rank}. Keep one a rank, or name one file.")
    if len({digest["world_size"] for digest in digests}) > 1:
        raise InputError(f"{path} holds traces of jobs with different numbers of ranks. Keep one job to a folder.")
    if len({digest["marked"] for digest in digests}) > 1:
        raise InputError(f"{path}: only some of the traces mark a whole step, so they have no common breakdown.")


def _stated(digests: list[dict[str, Any]], declared: Declared, on_gpu: bool) -> dict[str, Any]:
    stated = {"gpus": digests[0]["world_size"] or None}
    if on_gpu and len(names := {digest["gpu"] for digest in digests}) == 1 and (name := names.pop()):
        if known := hardware_named(name, declared.config_dir):
            stated["hardware"] = known
        elif not declared.get("hardware") and not declared.get("hardware.name"):
            stated["hardware.name"] = name
    return stated
