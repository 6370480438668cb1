"""Takes the place of the `deep_ep` package: HybridEP's tensors under even routing, with no communication.

The shapes, types and checks are those of deepseek-ai/DeepEP @94a9f8f (the hybrid-ep branch), in csrc/hybrid_ep.
"""

import ctypes
import os
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness.precision.grouped import even_counts

_SCALE_BLOCK = 128


class _Handle(NamedTuple):
    tokens: int
    maps: tuple[Tensor, ...]  # they live until the backward pass, so their memory counts
    counts: Tensor
    rows: int
    overflow: Tensor  # Megatron reads the last entry


class HybridEPBuffer:
    top_k: int  # the routing map would tell it, if it held values

    def __init__(
        self, group: Any, hidden_dim: int, max_num_of_tokens_per_rank: int, num_local_experts: int, **_: Any
    ) -> None:
        self.group, self._ranks, self._experts = group, group.size(), num_local_experts
        self._domain = int(os.environ.get("NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN", self._ranks))
        if self._ranks % self._domain or hidden_dim % 16 or num_local_experts * self._domain % 4:
            raise ValueError(
                f"HybridEP needs its {self._ranks} ranks to be a multiple of the {self._domain} in an NVLink domain, "
                f"a domain's {num_local_experts * self._domain} experts a multiple of 4, and the hidden size one of 16"
            )
        # Every token of the group may come here, with its probabilities and scales. torch's allocator is not asked.
        a_token = 2 * hidden_dim + 4 * (num_local_experts * self._domain + hidden_dim // _SCALE_BLOCK)
        size = ctypes.c_size_t(max_num_of_tokens_per_rank * self._ranks * a_token)
        if ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), size):
            raise torch.OutOfMemoryError(f"out of memory for HybridEP's buffers of {size.value / 2**30:.1f} GiB")

    def dispatch_with_permute(
        self,
        *,
        hidden: Tensor,
        routing_map: Tensor | None = None,
        probs: Tensor | None = None,
        num_permuted_tokens: int | None = None,
        pad_multiple: int | None = None,
        handle: _Handle | None = None,
        non_blocking: bool = False,
        fuse_permute_dispatch: bool = False,
        **_: Any,
    ) -> tuple[Tensor, Tensor | None, None, Tensor, _Handle]:
        if handle is None:
            assert routing_map is not None
            handle = self._route(routing_map, pad_multiple or 1, non_blocking)
        rows = handle.rows if num_permuted_tokens is None else int(num_permuted_tokens)
        if rows < handle.rows:
            raise ValueError(f"HybridEP's {rows} rows overflow in every step, as even routing gives {handle.rows}")
        row_probs = None if probs is None else probs.new_empty(rows)
        return hidden.new_empty(rows, hidden.size(1)), row_probs, None, handle.counts, handle

    def combine_with_unpermute(
        self, *, hidden: Tensor, handle: _Handle, probs: Tensor | None = None, **_: Any
    ) -> tuple[Tensor, Tensor | None]:
        token_probs = None if probs is None else probs.new_empty(handle.tokens, self._experts * self._ranks)
        return hidden.new_empty(handle.tokens, hidden.size(1)), token_probs

    def _route(self, routing_map: Tensor, multiple: int, non_blocking: bool) -> _Handle:
        tokens = len(routing_map)
        routing_map.new_empty(self._ranks * tokens, routing_map.size(1))  # the whole group's, gathered for a moment
        by_expert = (self._ranks * tokens, self._experts)
        maps = (
            routing_map.new_empty(self._ranks * tokens, dtype=torch.int32),
            routing_map.new_empty(by_expert),
            routing_map.new_empty(by_expert, dtype=torch.int32),
        )
        padded = [count + -count % multiple for count in even_counts(tokens * self.top_k, self._experts)]
        if non_blocking:
            counts = routing_map.new_empty(self._experts, dtype=torch.long)
            on_device = counts.tolist
            counts.tolist = lambda: on_device() and padded  # type: ignore[method-assign]  # the real read may be refused
        else:
            torch.cuda.current_stream().synchronize()
            counts = torch.tensor(padded)
        return _Handle(tokens, maps, counts, sum(padded), routing_map.new_empty(1, dtype=torch.int32))
