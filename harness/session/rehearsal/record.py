"""A Result that holds only what the null GPU can show: whether the job starts, its memory, its kernels and launches."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.config.spec import Spec
from harness.estimate.capacity import usable_bytes
from harness.estimate.finetuning import PACK_METRICS, trainable_parameters
from harness.measure.audit import audit_config
from harness.metrics.readings import Missing, Readings
from harness.results.flags import Flag
from harness.results.record import REHEARSED, Result
from harness.workloads.table import workload_of

_OF_THE_FULLEST_RANK = ("peak_memory_bytes", "peak_reserved_bytes", "launches_per_step")
_NOT_SHOWN = (
    "numerics: no kernel ran",
    "speed and power",
    "cuBLAS's and cuDNN's own refusals and workspaces",
    "the true size of NCCL's buffers and of the CUDA context",
)
_UNEVEN_ROUTING = "uneven routing, which takes more memory on the busiest rank"


def record_rehearsal(
    result: Result, spec: Spec, ranks: Sequence[Mapping[str, Any]], stand_ins: Mapping[str, str], set_aside_bytes: int
) -> None:
    """`result` has its status. Each of `ranks` has its readings, and its kernels under `method`."""
    result.basis = REHEARSED
    unknown = Missing(f"the rehearsal ended as {result.status}")
    metrics: Readings = dict.fromkeys((*_OF_THE_FULLEST_RANK, "quantized_gemms"), unknown)
    metrics["fits"] = {"ok": True, "oom": False}.get(result.status, unknown)
    if result.status == "ok":
        for name in (*_OF_THE_FULLEST_RANK, "quantized_gemms"):
            values = [rank[name] for rank in ranks if rank.get(name) is not None]
            metrics[name] = max(values) if values else Missing("they were not counted")
    if spec.fine_tunes:
        metrics |= {"params_trainable": trainable_parameters(spec)} | _pack_metrics(ranks, unknown)
    never = (*workload_of(result.config).headline, "power_w", "energy_j")
    result.record(metrics | dict.fromkeys(never, Missing("no kernel runs in a rehearsal")))

    kernels = {name: value for rank in ranks for name, value in rank.get("method", {}).items() if value is not None}
    result.method |= kernels
    result.method["rehearsal"] = {
        "ranks": [{name: value for name, value in rank.items() if name != "method"} for rank in ranks],
        "usable_bytes": usable_bytes(spec),
        "set_aside_bytes": set_aside_bytes,
        "stand_ins": dict(stand_ins),
        "not_shown": [*_NOT_SHOWN, *([_UNEVEN_ROUTING] if spec.model.experts else [])],
    }
    result.flag(audit_config(spec))
    if kernels.get("megatron_layers") == "local":
        result.flag([(Flag.LOCAL_LAYERS, "Megatron ran on its own layers, without Transformer Engine")])


def _pack_metrics(ranks: Sequence[Mapping[str, Any]], unknown: Missing) -> Readings:
    """Every rank counts the packs of the whole job."""
    counted = next((rank for rank in ranks if rank.get("examples")), {})
    return {name: counted.get(name, unknown) for name in PACK_METRICS}
