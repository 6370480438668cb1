"""The operator through which pieces of prompts attend to themselves, and the first one to its earlier chunks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.models.windowed_attention import softmax_with_sinks


def attend_on_cpu(
    q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, positions: Tensor,
    window: int, scale: float, sinks: Tensor | None = None,
) -> Tensor:  # fmt: skip
    out, starts = q.new_empty(*q.shape[:2], v.size(-1)), [0, *((positions[1:] == 0).nonzero()[:, 0] + 1).tolist()]
    for first, end in zip(starts, [*starts[1:], len(q)], strict=True):
        own = positions[first:end]
        earlier = torch.arange(max(int(own[0]) - window + 1, 0), int(own[0]))
        apart = own[:, None] - torch.cat([earlier, own])
        seen, queries = (apart >= 0) & (apart < window), q[None, first:end].transpose(1, 2)
        every_k, every_v = (
            torch.cat([ring[:, earlier % ring.size(1)].to(q.dtype), new[first:end].transpose(0, 1)], dim=1)[None]
            for ring, new in ((keys, k), (values, v))
        )
        if sinks is None:
            mixed = F.scaled_dot_product_attention(queries, every_k, every_v, seen, scale=scale, enable_gqa=True)
        else:
            scores = (queries.unflatten(1, (k.size(1), -1)) @ every_k[:, :, None].mT).float() * scale
            shares = softmax_with_sinks(scores.masked_fill(~seen, -torch.inf), sinks).to(q.dtype)
            mixed = (shares @ every_v[:, :, None]).flatten(1, 2)
        out[first:end] = mixed[0].transpose(0, 1)
    return out


def _attend_on_gpu(
    q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, positions: Tensor,
    window: int, scale: float, sinks: Tensor | None = None,
) -> Tensor:  # fmt: skip
    from harness.backends.serving.packed_kernel import attend  # a CPU's torch comes without Triton

    return attend(q, k, v, keys, values, positions, window, scale, sinks)


# q, k and v are [token, head, feature]. `keys` and `values` are one slot's ring, [key head, position, feature], which
# is read if the first token's position is above 0. A token sees the last `window` positions of its own prompt.
_library = torch.library.Library("harness", "FRAGMENT")
_library.define(
    "packed_attention(Tensor q, Tensor k, Tensor v, Tensor keys, Tensor values, Tensor positions, int window, "
    "float scale, Tensor? sinks=None) -> Tensor"
)
_library.impl("packed_attention", attend_on_cpu, "CPU")
_library.impl("packed_attention", _attend_on_gpu, "CUDA")
packed_attention = torch.ops.harness.packed_attention.default
