"""Activation checkpointing and compilation, applied to the plain decoder from outside."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from harness.models.decoder import Attention, Decoder
from harness.models.loss import loss_and_gradient

Forward = Callable[..., Any]


def _plain(module: nn.Module, *inputs: Any) -> Any:
    return type(module).forward(module, *inputs)


def _called(module: nn.Module, *inputs: Any) -> Any:
    return module(*inputs)


def torch_checkpoint(function: Forward, *inputs: Any) -> Any:
    if not torch.compiler.is_compiling():
        return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False)
    # Without a policy, torch 2.11 misses the operators inside autograd functions, and keeps their outputs.
    keeping_none = functools.partial(create_selective_checkpoint_contexts, [])
    return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False, context_fn=keeping_none)


def block_forward(recompute: str, recomputed: Forward) -> Forward:
    """A function of a block and its inputs, to be bound to each block's `forward`.

    Replacing only `forward` keeps the parameters' names, and leaves FSDP's hooks outside compiled code.
    """

    def selective(block: Any, x: torch.Tensor, rotation: Any, packing: Any = None) -> Any:
        if block.attention is not None:
            x = x + block.attention(x, rotation, packing)
        if block.feed_forward is None:
            return x, None
        update, imbalance = recomputed(_called, block.feed_forward, x)
        return x + update, imbalance

    def full(block: Any, x: torch.Tensor, rotation: Any, packing: Any = None) -> Any:
        return recomputed(_plain, block, x, rotation, packing)

    forwards: dict[str, Forward] = {"none": _plain, "selective": selective, "full": full}
    return forwards[recompute]


def keeping_the_stream(block: Any, x: torch.Tensor, rotation: Any, packing: Any = None) -> Any:
    """For compiled code with no recomputation. It keeps the stream between the halves, in place of what was added.

    Left to choose, the compiler adds them again in each backward kernel that needs the sum, and reads both for that.
    """
    if block.attention is None or block.feed_forward is None:
        return _plain(block, x, rotation, packing)
    kept = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.add.Tensor])
    x = checkpoint(torch.add, x, block.attention(x, rotation, packing), use_reentrant=False, context_fn=kept)
    update, imbalance = block.feed_forward(x)
    return x + update, imbalance


def compile_around_rule(block: Any) -> None:
    """The compiler cannot enter fla's or mamba-ssm's kernels, so a block is compiled in whole pieces around them."""
    pieces = (block.attention, "before_rule"), (block.attention, "after_rule"), (block.feed_forward, "forward")
    for module, method in pieces[: 2 if block.feed_forward is None else 3]:
        setattr(module, method, functools.partial(compile_whole(getattr(type(module), method)), module))


def compile_loss(model: Decoder, on_gpu: bool = False) -> None:
    if on_gpu:  # a CPU's torch comes without Triton
        from harness.backends.loss_kernel import loss_in_place
    chunk_loss = loss_in_place if on_gpu else compile_whole(loss_and_gradient)
    model.head.cross_entropy = functools.partial(model.head.cross_entropy, chunk_loss=chunk_loss)


def fuse_rotation(model: Decoder) -> None:
    from harness.backends.rope_kernel import split_heads  # a CPU's torch comes without Triton

    for module in model.modules():
        if isinstance(module, Attention):
            module.split_heads = functools.partial(split_heads, module)  # type: ignore[method-assign]


def separate_compile_cache(attention: str) -> None:
    """The cache on disk ignores which attention kernels are allowed, and would hand back another run's choice."""
    torch.compiler.config.cache_key_tag = f"{os.environ.get('TORCH_COMPILE_CACHE_KEY_TAG', '')} attention={attention}"


def compile_whole(function: Forward, **inductor_options: Any) -> Forward:
    """A graph break is an error, so a run labelled compiled never runs partly in eager mode."""
    return torch.compile(function, fullgraph=True, dynamic=False, options=inductor_options or None)


def compile_decode(function: Forward, tuned: bool) -> Forward:
    """If `tuned`, Inductor writes a GEMM of one row as a reduction, and searches for each kernel's best block sizes."""
    return compile_whole(function, coordinate_descent_tuning=True) if tuned else compile_whole(function)
