"""Gives Megatron the counts of tokens that even routing would, wherever it reads them from the device."""

import math
from typing import Any

import numpy as np
import torch
from megatron.core.transformer.moe import experts, moe_utils
from megatron.core.transformer.moe.token_dispatcher import MoEAlltoAllTokenDispatcher

from harness.precision.grouped import even_counts


def route_evenly(with_paged_stash: bool) -> None:
    dispatcher: Any = MoEAlltoAllTokenDispatcher
    to_host = dispatcher._maybe_dtoh_and_synchronize

    def with_even_counts(self: Any, point: str, tokens_per_expert: Any = None) -> Any:
        tokens_per_expert = to_host(self, point, tokens_per_expert)
        return _set_counts(self) if point == self.cuda_dtoh_point and not self.drop_and_pad else tokens_per_expert

    dispatcher._maybe_dtoh_and_synchronize = with_even_counts
    if with_paged_stash:
        _tell_the_stash()


def _set_counts(dispatcher: Any) -> torch.Tensor:
    """Every rank is taken to send what this one does. Gives the tokens of each local expert."""
    config, ep, tp = dispatcher.config, dispatcher.ep_size, dispatcher.tp_size
    sent = np.array(even_counts(len(dispatcher.routing_map) * config.moe_router_topk, dispatcher.num_experts))
    if config.moe_router_padding_for_quantization:
        sent += -sent % moe_utils.get_align_size_for_quantization(config)
    from_each = sent[dispatcher.local_expert_indices]
    dispatcher.num_out_tokens = int(sent.sum())
    if ep * tp > 1:
        dispatcher.input_splits = sent.reshape(ep, -1).sum(axis=1)
        dispatcher.output_splits = np.full(ep, from_each.sum())
        dispatcher.output_splits_tp = np.full(tp, ep * from_each.sum())
    if len(from_each) > 1 and not config.moe_permute_fusion:
        dispatcher.num_global_tokens_per_local_expert = torch.from_numpy(np.tile(from_each, (ep * tp, 1)))
    return torch.from_numpy(ep * tp * from_each)


def _tell_the_stash() -> None:
    """In its first step it reads how many rows of each fixed buffer are in use, and keeps only those."""
    from megatron.core.transformer.moe.paged_stash import PagedStashManager

    module: Any = experts
    enter = module.get_paged_stash_context

    def knowing_the_count(**options: Any) -> Any:
        context, stash = enter(**options), PagedStashManager.get_instance()
        if stash.enabled:
            rows = math.floor(options["avg_num_tokens"] or options["max_num_tokens"])
            stash.num_tokens_tensor.item = lambda: rows
        return context

    module.get_paged_stash_context = knowing_the_count
