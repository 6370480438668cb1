"""Mamba-2's selective scan (Dao and Gu, 2024), a chunk of positions at a time.

Each head has a state S, state features by head features, which starts at zero. At every position

    S <- exp(step x rate) S + step b x',    output = S'c + skip x.

Within a chunk that is causal attention without a softmax: c is the query, b the key, and the decay between two
positions is the mask. Only the chunks' states are handed on in order; all else is done for all chunks at once.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.architecture.parts.mamba import CHUNK
from harness.data.batch import Packing
from harness.models.restarts import end_to_end, within_examples

# x as [batch, position, head, feature]; step as [batch, position, head]; rate and skip as [head]; b and c as
# [batch, position, group, state feature], where several heads share a group. The order is x, step, rate, b, c, skip,
# then any packing.
Scan = Callable[..., Tensor]


@torch.library.custom_op("harness::decayed_states", mutates_args=())
def _decayed_states(decay: Tensor, added: Tensor) -> Tensor:
    """S[0] = 0 and S[c + 1] = decay[c] S[c] + added[c]. As an operator, the compiler does not unroll it."""
    states = added.new_zeros(added.shape)
    for chunk in range(len(added) - 1):
        torch.addcmul(added[chunk], decay[chunk], states[chunk], out=states[chunk + 1])
    return states


def _save_decays(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], output)


def _run_backwards(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
    decay, states = ctx.saved_tensors
    by_added = _decayed_states(decay.flip(0), gradient.flip(0)).flip(0)
    return (by_added * states).sum_to_size(decay.shape), by_added


_decayed_states.register_fake(lambda decay, added: added.new_empty(added.shape))
_decayed_states.register_autograd(_run_backwards, setup_context=_save_decays)


def _by_chunk(x: Tensor, chunk: int, groups: int) -> Tensor:
    """To [chunk, batch, group, head of the group, position, feature] in fp32. No real position sees the padding."""
    padded = F.pad(x.float(), (0, 0, 0, 0, 0, -x.size(1) % chunk))
    return padded.unflatten(2, (groups, -1)).unflatten(1, (-1, chunk)).permute(1, 0, 3, 4, 2, 5).contiguous()


def chunked_scan(
    x: Tensor, step: Tensor, rate: Tensor, b: Tensor, c: Tensor, skip: Tensor, packing: Packing | None = None
) -> Tensor:
    length, groups = b.shape[1:3]
    chunk, step = min(CHUNK, length), step[..., None]
    written, log_decay, b, c = (_by_chunk(each, chunk, groups) for each in (step * x, step * rate[:, None], b, c))
    elapsed = log_decay.cumsum(dim=-2)
    positions = torch.arange(chunk, device=x.device)
    # A later position is masked before the exponential, which would overflow.
    between = (elapsed - elapsed.mT).masked_fill(positions[:, None] < positions, -torch.inf).exp()
    since_start, until_end = elapsed.exp(), (elapsed[..., -1:, :] - elapsed).exp()
    if packing:
        starts = _by_chunk((packing.positions == 0)[..., None, None], chunk, groups=1)
        since_start, until_end, between = within_examples(starts, since_start, until_end, between)
    states = _decayed_states(since_start[..., -1:, :], b.mT @ (until_end * written))
    read = (between * (c @ b.mT)) @ written + since_start * (c @ states)
    read = read.permute(1, 0, 4, 2, 3, 5).flatten(3, 4).flatten(1, 2)[:, :length]
    return (read + skip[:, None] * x).to(x.dtype)


def fused_scan(device: torch.device, dtype: str) -> tuple[str, Scan] | None:
    """A library's Triton kernels, with its name, where they can run. In fp32 they would multiply as TF32."""
    if device.type == "cuda" and dtype == "bfloat16":
        for name, load in (("mamba_ssm", _mamba_ssm_scan), ("fla", _fla_scan)):
            with contextlib.suppress(ImportError):
                return name, load()
    return None


def _mamba_ssm_scan() -> Scan:
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    def scan(
        x: Tensor, step: Tensor, rate: Tensor, b: Tensor, c: Tensor, skip: Tensor, packing: Packing | None = None
    ) -> Tensor:
        examples = (packing.positions == 0).cumsum(dim=1, dtype=torch.int32) - 1 if packing else None
        return mamba_chunk_scan_combined(x, step, rate, b, c, CHUNK, D=skip, seq_idx=examples)

    return scan


def _fla_scan() -> Scan:
    """The scan is gated linear attention with one gate a head."""
    from fla.ops.simple_gla import chunk_simple_gla

    def scan(
        x: Tensor, step: Tensor, rate: Tensor, b: Tensor, c: Tensor, skip: Tensor, packing: Packing | None = None
    ) -> Tensor:
        query, key = (each.repeat_interleave(x.size(2) // each.size(2), dim=2) for each in (c, b))
        unscaled, written = functools.partial(chunk_simple_gla, scale=1.0), (step[..., None] * x).to(x.dtype)
        read = end_to_end(unscaled, packing, q=query, k=key, v=written, g=step * rate)
        return torch.addcmul(read, skip[:, None].to(x.dtype), x)

    return scan
