"""Activation checkpointing and compilation, applied to the plain decoder from outside."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from harness.models.decoder import Decoder
from harness.models.loss import loss_and_gradient

Forward = Callable[..., Any]


def _plain(module: nn.Module, *inputs: Any) -> Any:
    return type(module).forward(module, *inputs)


def _called(module: nn.Module, *inputs: Any) -> Any:
    return module(*inputs)


def torch_checkpoint(function: Forward, *inputs: Any) -> Any:
    return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False)


def block_forward(recompute: str, recomputed: Forward) -> Forward:
    """A function of a block and its inputs, to be bound to each block's `forward`.

    Replacing only `forward` keeps the parameters' names, and leaves FSDP's hooks outside compiled code.
    """

    def selective(block: Any, x: torch.Tensor, rotation: Any) -> Any:
        if block.attention is not None:
            x = x + block.attention(x, rotation)
        if block.feed_forward is None:
            return x, None
        update, imbalance = recomputed(_called, block.feed_forward, x)
        return x + update, imbalance

    def full(block: Any, x: torch.Tensor, rotation: Any) -> Any:
        return recomputed(_plain, block, x, rotation)

    forwards: dict[str, Forward] = {"none": _plain, "selective": selective, "full": full}
    return forwards[recompute]


def compile_around_rule(block: Any) -> None:
    """The compiler cannot enter fla's or mamba-ssm's kernels, so a block is compiled in whole pieces around them."""
    pieces = (block.attention, "before_rule"), (block.attention, "after_rule"), (block.feed_forward, "forward")
    for module, method in pieces[: 2 if block.feed_forward is None else 3]:
        setattr(module, method, functools.partial(compile_whole(getattr(type(module), method)), module))


def compile_loss(model: Decoder) -> None:
    model.head.cross_entropy = functools.partial(model.head.cross_entropy, chunk_loss=compile_whole(loss_and_gradient))


def separate_compile_cache(attention: str) -> None:
    """The cache on disk ignores which attention kernels are allowed, and would hand back another run's choice."""
    torch.compiler.config.cache_key_tag = f"{os.environ.get('TORCH_COMPILE_CACHE_KEY_TAG', '')} attention={attention}"


def compile_whole(function: Forward) -> Forward:
    """A graph break is an error, so a run labelled compiled never runs partly in eager mode."""
    return torch.compile(function, fullgraph=True, dynamic=False)
