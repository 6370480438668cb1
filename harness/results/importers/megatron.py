"""Megatron-LM's and Megatron-Bridge's logs, and Megatron-DeepSpeed's. All print the same line for an iteration."""

import re
from typing import Any

from harness.results.importers.draft import positive
from harness.results.importers.steps import LogFormat, Step, finite, hold_the_first, interval_starts

_ITERATION = re.compile(r"iteration +(\d{1,15})/ *\d+ *\|")
_STEP_TIME = re.compile(r"Step Time ?: *([\d.]+)s(?: +GPU utilization: *([\d.]+) *(?:MODEL_)?TFLOP/s/GPU)?")
_ARGUMENT = re.compile(r"\b(\w{1,40}) \.{3,80} (\d{1,9})\s")
_ARGUMENTS = {
    "seq_length": "train.seq_len",
    "micro_batch_size": "train.micro_batch",
    "world_size": "gpus",
    "tensor_model_parallel_size": "parallel.tp",
    "pipeline_model_parallel_size": "parallel.pp",
    "virtual_pipeline_model_parallel_size": "parallel.vp",
    "context_parallel_size": "parallel.cp",
    "expert_model_parallel_size": "parallel.ep",
}
_TIME = "elapsed time per iteration ("
_PER_SECOND = {f"{_TIME}ms)": 1e3, f"{_TIME}s)": 1}
MEMORY_MARKER = " iterations) memory ("
_MEMORY = re.compile(r"\| (?:max (allocated|reserved)|mem-max-(allocated|reserved)-gigabytes): ([\d.]+)(?=\s)")


def _iteration(line: str) -> Step | None:
    if not (match := _ITERATION.search(line)):
        return None
    parts = (part.partition(":") for part in line[match.end() :].split("|")[:-1])  # what no bar ends may be cut short
    fields = {name.strip(): value for name, _, value in parts}
    unit = next((name for name in _PER_SECOND if name in fields), None)
    if not unit or not (batch := positive(fields.get("global batch size"))):
        return None
    time_s, power_w = (
        (positive(fields[unit]) or 0) / _PER_SECOND[unit],
        positive(fields.get("power per GPU (W/GPU)", 0)),
    )
    tokens = positive(fields["consumed tokens"]) if "consumed tokens" in fields else None
    samples = tokens and positive(fields.get("consumed samples"))
    return Step(
        int(match[1]),
        time_s=time_s,
        energy_j=power_w and (positive(fields.get("energy per GPU (J/iter/GPU)")) or power_w * time_s),
        seq_len=tokens / samples if tokens and samples else None,
        batch=int(batch),
        loss=finite(fields.get("lm loss")),
        skipped=any(finite(fields.get(f"number of {kind} iterations")) for kind in ("skipped", "nan"))
        or any(name in fields and finite(fields[name]) is None for name in ("lm loss", "grad norm")),
        tflops=positive(fields.get("throughput per GPU (TFLOP/s/GPU)")),
    )


def _starts(steps: list[Step]) -> list[int] | None:
    """Recent versions print the first step of each start, and leave the timer running into the next line."""
    numbers = [step.number or 0 for step in steps]
    if len(numbers) < 2:
        return None
    if len(numbers) == 2:
        early = numbers[0] == 1 and numbers[1] > 2
    else:
        interval = numbers[2] - numbers[1]
        early = numbers[1] - numbers[0] < interval and numbers[1] % interval == 0
    if early or hold_the_first(steps, 1):
        return [numbers[0], numbers[0], *interval_starts(numbers, 1)[2:]]
    return None


def memory_peaks(line: str) -> Step:
    """Of the line that a rank prints after its first steps. Megatron-LM's MB are MiB, and Bridge's GB are decimal."""
    peaks = {
        in_mib or in_gb: round((positive(value) or 0) * (2**20 if in_mib else 1e9))
        for in_mib, in_gb, value in _MEMORY.findall(line)
    }
    return Step(None, allocated_bytes=peaks.get("allocated"), reserved_bytes=peaks.get("reserved"))


def _arguments(line: str) -> dict[str, Any]:
    if (match := _ARGUMENT.search(line)) and match[1] in _ARGUMENTS and int(match[2]):
        return {_ARGUMENTS[match[1]]: int(match[2]), "framework": "megatron-lm"}
    return {}


def _step_time(line: str) -> Step | None:
    match = _STEP_TIME.search(line)
    return Step(None, time_s=positive(match[1]), tflops=positive(match[2])) if match else None


MEGATRON = LogFormat(
    "megatron", _TIME, _iteration, averages=True, setting_markers=(" ...",), settings=_arguments, starts=_starts
)
BRIDGE = LogFormat("megatron-bridge", "Step Time", _step_time, averages=True, secondary=True)
