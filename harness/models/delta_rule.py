"""The gated delta rule (Yang, Kautz and Hatamizadeh, 2024), a chunk of positions at a time.

Each head has a state S, key features by value features, which starts at zero. At every position

    S <- exp(log_decay) S,    S <- S + k (beta (v - S'k))',    output = S'q / sqrt(key features).

The writes within a chunk solve one triangular system, so a chunk maps the state that enters it to the state that
leaves it by one product and one sum. Only that map is applied in order; all else is done for all chunks at once.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.data.batch import Packing
from harness.models.restarts import end_to_end, within_examples

CHUNK = 64

# q, k and v as [batch, position, head, feature]; log_decay and beta as [batch, position, head]; then any packing.
DeltaRule = Callable[..., Tensor]


@torch.library.custom_op("harness::entering_states", mutates_args=())
def _entering_states(kept: Tensor, added: Tensor) -> Tensor:
    """S[0] = 0 and S[c + 1] = kept[c] S[c] + added[c]. It is an operator so that the compiler does not unroll it."""
    states = added.new_zeros(added.shape)
    for chunk in range(len(added) - 1):
        torch.baddbmm(added[chunk], kept[chunk], states[chunk], out=states[chunk + 1])
    return states


def _save_states(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], output)


def _states_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
    kept, states = ctx.saved_tensors
    by_added = _entering_states(kept.flip(0).mT, gradient.flip(0)).flip(0)  # the same recurrence, run backwards
    return by_added @ states.mT, by_added


_entering_states.register_fake(lambda kept, added: added.new_empty(added.shape))
_entering_states.register_autograd(_states_gradient, setup_context=_save_states)


def _in_chunks(x: Tensor) -> Tensor:
    """To [chunk, batch x head, position, feature] in fp32. Padding comes last, so no real position sees it."""
    padded = F.pad(x.float(), (0, 0, 0, 0, 0, -x.size(1) % CHUNK))
    return padded.unflatten(1, (-1, CHUNK)).permute(1, 0, 3, 2, 4).flatten(1, 2).contiguous()


def chunked_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor, packing: Packing | None = None
) -> Tensor:
    return _chunked(q, k, v, log_decay, beta, packing=packing)[0]


def delta_rule_with_state(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    """Also the state after the last position, as [batch, head, key feature, value feature]."""
    read, kept, added, states = _chunked(q, k, v, log_decay, beta)
    return read, torch.baddbmm(added[-1], kept[-1], states[-1]).unflatten(0, (len(q), -1))


def packed_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor, continues: Tensor
) -> tuple[Tensor, Tensor]:
    """One row of sequences that each start with a chunk. Also gives the state after every chunk.

    A chunk that `continues` takes the state of the one before it, or `state` if it is the first. Any other starts at 0.
    """

    def entering(kept: Tensor, added: Tensor) -> Tensor:
        carried = torch.cat([continues, continues[:1]])[:, None, None, None]  # the last map is never applied
        maps = torch.cat([torch.zeros_like(kept[:1]), kept]), torch.cat([state[None], added])
        return _entering_states(*(part.where(carried, 0) for part in maps))[1:]

    read, kept, added, states = _chunked(q, k, v, log_decay, beta, entering)
    return read, kept @ states + added


def delta_rule_step(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    """One more position. Sums in place of matrix products, so that the compiler can fuse the passes over the state."""
    query, key = q[:, 0, :, :, None].float(), k[:, 0, :, :, None].float()
    state = state * log_decay[:, 0, :, None, None].exp()
    write = beta[:, 0, :, None].float() * (v[:, 0].float() - (state * key).sum(dim=-2))
    state = state + key * write[:, :, None]
    return ((state * query).sum(dim=-2) * q.size(-1) ** -0.5)[:, None].to(v.dtype), state


def _chunked(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor,
    beta: Tensor,
    entering: Callable[..., Tensor] = _entering_states,
    packing: Packing | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """What is read, then each chunk's map of the state and the state that enters it."""
    (batch, length, heads, key_dim), dtype = q.shape, v.dtype
    q, k, v, log_decay, beta = (_in_chunks(x) for x in (q, k, v, log_decay[..., None], beta[..., None]))
    elapsed = log_decay.cumsum(dim=-2)
    since_start, until_end = elapsed.exp(), (elapsed[..., -1:, :] - elapsed).exp()
    positions = torch.arange(CHUNK, device=q.device)
    # Masked before the exponential, which overflows for a later position.
    between = (elapsed - elapsed.mT).masked_fill(positions[:, None] < positions, -torch.inf).exp()
    if packing:
        starts = _in_chunks((packing.positions == 0)[..., None, None].expand(-1, -1, heads, 1))
        since_start, until_end, between = within_examples(starts, since_start, until_end, between)

    # A chunk's writes are `fresh - recalled @ S`. The solver reads only what lies below the diagonal.
    overlaps, sides = beta * between * (k @ k.mT), beta * torch.cat([since_start * k, v], dim=-1)
    solved = torch.linalg.solve_triangular(overlaps, sides, upper=False, unitriangular=True)
    erased, added = ((until_end * k).mT @ solved).tensor_split([key_dim], dim=-1)
    kept = since_start[..., -1:, :] * torch.eye(key_dim, device=q.device) - erased
    states = entering(kept, added)

    recalled, fresh = solved.tensor_split([key_dim], dim=-1)
    read = (since_start * q) @ states + (between * (q @ k.mT)) @ (fresh - recalled @ states)
    read = read.unflatten(1, (batch, heads)).permute(1, 0, 3, 2, 4).flatten(1, 2)
    return (read[:, :length] * key_dim**-0.5).to(dtype), kept, added, states


def fla_delta_rule(device: torch.device, dtype: str) -> DeltaRule | None:
    """flash-linear-attention's Triton kernels, where they can run. In fp32 they would multiply as TF32."""
    if device.type != "cuda" or dtype != "bfloat16":
        return None
    try:
        from fla.ops.gated_delta_rule import chunk_gated_delta_rule
    except ImportError:
        return None

    def rule(
        q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor, packing: Packing | None = None
    ) -> Tensor:
        return end_to_end(chunk_gated_delta_rule, packing, q=q, k=k, v=v, g=log_decay, beta=beta)

    return rule
