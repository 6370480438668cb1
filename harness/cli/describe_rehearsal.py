"""The lines of a rehearsal, for people."""

from collections.abc import Iterator
from typing import Any

from harness.cli.describe_plan_packs import planned_pack_lines
from harness.estimate.capacity import GIB
from harness.metrics.definitions import title
from harness.results.record import Result
from harness.results.table import number, text

_KERNELS = (
    "attention_kernel",
    "dense_kernel",
    "grouped_kernel",
    "delta_rule_kernel",
    "mamba_kernel",
    "megatron_layers",
)
_gib, _count, _seconds = number("{:.1f} GiB", GIB), number("{:,.0f}"), number("{:.2g} s")


def rehearsal_lines(result: Result) -> Iterator[tuple[str, str]]:
    metrics, rehearsal = result.metrics, result.method.get("rehearsal")
    if not isinstance(rehearsal, dict):
        return
    yield from planned_pack_lines(result)
    if metrics.get("fits") is not None:
        usable, set_aside = _gib(rehearsal.get("usable_bytes")), _gib(rehearsal.get("set_aside_bytes"))
        yield (
            title("fits"),
            f"{'yes' if metrics['fits'] else 'no'}, in {usable} less {set_aside} for CUDA's context and NCCL",
        )
    if result.status == "ok":
        yield title("peak_memory_bytes"), _memory(metrics)
        yield title("launches_per_step"), f"{_count(metrics.get('launches_per_step'))} a step"
        yield title("quantized_gemms"), f"{_count(metrics.get('quantized_gemms'))} a step"
    if kernels := [f"{name}={text(result.method[name])}" for name in _KERNELS if result.method.get(name)]:
        yield "kernels", " ".join(kernels)
    if (taken := rehearsal.get("micro_batches")) != (whole := rehearsal.get("job_micro_batches")):
        yield "micro-batches", f"{taken} of a step's {whole} ran. Counts are for all of them, host times for those"
    for rank in rehearsal.get("ranks", ()):
        stage = f", stage {rank.get('stage')}" if result.setting("parallel.pp") != 1 else ""
        yield f"rank {rank.get('rank')}{stage}", _rank_line(rank)
    yield from (("stood in for", f"{what}: {instead}") for what, instead in rehearsal.get("stand_ins", {}).items())
    yield from (("not shown", text(what)) for what in rehearsal.get("not_shown", ()))


def _memory(readings: dict[str, Any]) -> str:
    return f"{_gib(readings.get('peak_memory_bytes'))}, reserved {_gib(readings.get('peak_reserved_bytes'))}"


def _rank_line(rank: dict[str, Any]) -> str:
    if rank.get("status") != "ok":
        return f"{rank.get('status')}: {rank.get('error')}"
    counts = f"{_count(rank.get('launches_per_step'))} launches, {_count(rank.get('quantized_gemms'))} quantized GEMMs"
    return f"ran: peak {_memory(rank)}; {counts} and {_seconds(rank.get('host_s_per_step'))} on the host a step"
