"""What a rank needs beyond the driver to run on the null GPU, where no kernel computes and no other rank answers."""

import importlib.util
import sys

import torch
import torch.distributed as dist

from harness.backends.megatron import load_megatron
from harness.backends.stand_ins import hybrid_ep
from harness.backends.stand_ins.autotuning import take_first_triton_config
from harness.backends.stand_ins.mamba_extensions import stand_in_for_mamba_extensions
from harness.config.megatron import megatron_settings
from harness.config.rehearsal import stood_in_dispatcher
from harness.config.spec import Spec


def install_stand_ins(spec: Spec) -> dict[str, str]:
    """Call it before the model is built. Gives what was replaced, and by what."""
    take_first_triton_config()
    dist.all_gather_object = _gather_own_object  # torch's own sends the objects through device memory
    replaced = {
        "CUDA driver, cuBLAS, cuDNN and NCCL": "the null GPU, which accepts every call and runs no kernel",
        "Triton's autotuning": "each kernel's first configuration that compiles",
    }
    if spec.model.experts:
        replaced["the router's choices"] = "even routing"
    if spec.model.mamba_layers:
        replaced |= stand_in_for_mamba_extensions()
    return replaced | (_for_megatron(spec) if spec.backend.name == "megatron" else {})


def _gather_own_object(object_list: list[object], obj: object, group: object = None) -> None:
    object_list[:] = [obj] * len(object_list)


def _for_megatron(spec: Spec) -> dict[str, str]:
    settings, replaced = megatron_settings(spec), {}
    if stood_in_dispatcher(spec) == "hybridep":
        absent = "" if importlib.util.find_spec("deep_ep") else ". DeepEP is not installed here, and the job needs it"
        hybrid_ep.HybridEPBuffer.top_k = spec.model.top_k
        sys.modules["deep_ep"] = hybrid_ep
        replaced["DeepEP's HybridEP"] = f"its tensors and NVLink buffers, with no kernel or RDMA buffer{absent}"
    load_megatron(on_gpu=True)
    if spec.model.experts:
        from harness.backends.stand_ins.megatron_routing import route_evenly

        route_evenly(with_paged_stash=bool(settings.get("moe_paged_stash")))
    if spec.fine_tunes and spec.model.gdn_layers:
        from harness.backends.stand_ins.megatron_packs import read_boundaries_on_the_host

        read_boundaries_on_the_host()
        replaced["the boundaries that the DeltaNet reads from the GPU"] = "the host's copy"
    if spec.parallel.fsdp:
        from megatron.core.distributed.fsdp.src.megatron_fsdp import param_and_grad_buffer

        param_and_grad_buffer.validate_uneven_dtensor = lambda dtensor: None
        replaced["Megatron FSDP's check of its shards"] = "nothing, as it needs the other ranks' answers"
    if settings.get("nccl_ub"):
        from megatron.core import nccl_allocator

        nccl_allocator._build_nccl_allocator = lambda: None
        nccl_allocator.create_nccl_mem_pool = lambda symmetric=None: torch.cuda.MemPool()
        replaced["Megatron's NCCL allocator"] = "torch's. The job compiles it, with CUDA's and NCCL's headers"
    if settings.get("use_transformer_engine_op_fuser"):
        replaced["the CuTe DSL's CUDA runtime"] = "the null GPU; the fused kernels are compiled, and not run"
    return replaced
