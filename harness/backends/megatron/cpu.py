"""Lets Megatron-Core, which names CUDA everywhere, train on a CPU over gloo. It is used only in a rank with no GPU."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

_CPU = torch.device("cpu")
_ALLOCATORS = ("empty", "zeros", "ones", "full", "tensor", "arange")
# These build torch.device("cuda", index) themselves.
_NAME_A_DEVICE = ("models.common.embeddings.rotary_pos_embedding", "pipeline_parallel.schedules")


class _InOrder:
    """A stream or an event. On a CPU all work is in order already, so each method does nothing."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Callable[..., "_InOrder"]:
        if name.startswith("_"):
            raise AttributeError(name)
        return _InOrder


class _TorchWithoutCuda:
    def device(self, *_: Any) -> torch.device:
        return _CPU

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


@functools.cache
def point_cuda_at_the_cpu() -> None:
    """Before Megatron is imported."""
    importlib.import_module("torch._dynamo")  # it lists torch's functions once, and must find the real ones
    _replace(
        torch.cuda,
        current_device=lambda: _CPU,
        synchronize=lambda *_: None,
        manual_seed=torch.default_generator.manual_seed,
        get_rng_state=lambda *_, **__: torch.get_rng_state(),
        is_current_stream_capturing=lambda: False,
        stream=lambda _: contextlib.nullcontext(),
        **dict.fromkeys(("Stream", "Event", "current_stream", "default_stream"), _InOrder),
    )
    _replace(torch, **{name: _allocating_on_cpu(getattr(torch, name)) for name in _ALLOCATORS})
    type_name = torch.Tensor.type
    exchange: Any = dist.all_to_all_single

    def cuda_type_name(tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        found = type_name(tensor, *arguments, **options)
        return found.replace("torch.", "torch.cuda.") if isinstance(found, str) else found

    def all_to_all(
        output: Any, source: Any, output_split_sizes: Any = None, input_split_sizes: Any = None, **options: Any
    ) -> Any:
        sizes = (None if split is None else list(map(int, split)) for split in (output_split_sizes, input_split_sizes))
        return exchange(output, source, *sizes, **options)

    _replace(torch.Tensor, cuda=lambda tensor, *_, **__: tensor, record_stream=lambda *_: None, type=cuda_type_name)
    _replace(dist, all_to_all_single=all_to_all)


@functools.cache
def adapt_megatron() -> None:
    """After Megatron is imported."""
    _replace(
        importlib.import_module("megatron.core.tensor_parallel.random"),
        _get_cuda_rng_state=lambda *_, **__: torch.get_rng_state(),
        _set_cuda_rng_state=lambda state, *_, **__: torch.set_rng_state(state),
    )
    mixer = importlib.import_module("megatron.core.ssm.mamba_mixer")
    _replace(mixer, _check_mamba_sequence_packing_support=lambda **_: (True, None))  # `plain_mamba` takes packs
    for name in _NAME_A_DEVICE:
        _replace(importlib.import_module(f"megatron.core.{name}"), torch=_TorchWithoutCuda())


def _replace(owner: Any, **attributes: Any) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def _allocating_on_cpu(allocate: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(allocate)
    def on_cpu(*arguments: Any, pin_memory: bool = False, **options: Any) -> torch.Tensor:
        if str(options.get("device")).startswith("cuda"):
            options["device"] = _CPU
        return allocate(*arguments, **options)

    return on_cpu
