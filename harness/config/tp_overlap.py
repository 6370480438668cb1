"""What Megatron's overlap of tensor-parallel traffic with GEMMs needs, and which buffers it needs."""

from collections.abc import Iterator, Mapping
from typing import Any

from harness.config.spec import Spec


def dgrad_buffers(settings: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """As Transformer Engine's `ub_cfgs`. By default these buffers gather a GEMM's input, and take no reduce-scatter."""
    gemms = ("qkv", "fc1") if settings.get("tp_comm_overlap_rs_dgrad") else ()
    overlapped = (gemm for gemm in gemms if not settings.get(f"tp_comm_overlap_disable_{gemm}"))
    return {f"{gemm}_dgrad": {"method": "ring_exchange"} for gemm in overlapped}


def tp_overlap_conflicts(spec: Spec, settings: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
    """For a job that has the overlap on."""
    yield (
        not settings.get("sequence_parallel"),
        "megatron.tp_comm_overlap=true needs parallel.tp above 1 with sequence parallelism. Try auto.",
    )
    yield (
        spec.model.kv_lora_rank,
        f"megatron.tp_comm_overlap=true: Megatron turns it off for all of {spec.model.name}, as it has no buffers "
        "for latent attention. Try auto.",
    )
    yield (
        dgrad_buffers(settings) and settings.get("fp8") and settings.get("first_last_layers_bf16"),
        "megatron.tp_comm_overlap_rs_dgrad: Transformer Engine cannot make its buffers for both FP8 and bf16 layers. "
        "Drop it, or set precision.first_layers_bf16=0 precision.last_layers_bf16=0.",
    )
