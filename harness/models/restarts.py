"""How a recurrent state starts afresh with each example of a pack."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.data.batch import Packing


def within_examples(
    starts: Tensor, since_start: Tensor, until_end: Tensor, between: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A chunk's decays, as 0 wherever an example starts on the way. `starts` is 1 there, as [..., position, 1].

    A very negative log decay would do the same, but would swamp the others in their running sum.
    """
    example = starts.cumsum(dim=-2)
    return (
        since_start * (example == 0),
        until_end * (example == example[..., -1:, :]),
        between * (example == example.mT),
    )


def end_to_end(kernel: Callable[..., Any], packing: Packing | None, **operands: Tensor) -> Tensor:
    """The output of one of fla's kernels, which take packs only as a single row."""
    if packing is None:
        return kernel(**operands)[0]
    joined = {name: x.flatten(0, 1)[None] for name, x in operands.items()}
    read, _ = kernel(**joined, **_without_filling(packing.boundaries, packing.host_boundaries))
    return read[0].unflatten(0, packing.positions.shape)


@functools.lru_cache(maxsize=1)
def _without_filling(boundaries: Tensor, on_host: Tensor) -> dict[str, Tensor]:
    """fla waits for the device to list the chunks of each tensor that is new to it, so a pass's layers share one."""
    count = int(torch.searchsorted(on_host, on_host[-1])) + 1
    return {"cu_seqlens": boundaries[:count], "cu_seqlens_cpu": on_host[:count]}
