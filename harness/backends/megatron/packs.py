"""A pass of packed examples as Megatron takes it: one row with the examples' boundaries, in the `thd` format."""

import functools
import importlib
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.packed_seq_params import PackedSeqParams
from megatron.core.transformer import multi_latent_attention
from megatron.core.transformer.dot_product_attention import DotProductAttention
from torch import Tensor, nn

from harness.config.spec import Spec
from harness.data.batch import Batch

_CALL_ROLL = ("transformer.multi_token_prediction", "models.gpt.gpt_model")  # the second in 0.16 alone


def packed_inputs(one_pass: Batch) -> dict[str, Any]:
    """This rank's. A whole-step graph copies each tensor into a buffer of its own."""
    packing, mask = one_pass.packing, one_pass.loss_mask
    assert packing is not None and mask is not None
    rows = {"tokens": one_pass.tokens, "labels": one_pass.targets, "positions": packing.positions, "mask": mask}
    inputs = {name: values.reshape(1, -1) for name, values in rows.items()}
    if (ranks := parallel_state.get_context_parallel_world_size()) > 1:
        own = context_places(packing.boundaries, mask.numel(), parallel_state.get_context_parallel_rank(), ranks)
        inputs = {name: values[:, own] for name, values in inputs.items()}
        inputs["mask"] *= ranks  # Megatron averages the gradients of these ranks, and each has a part of the sum
    return inputs | {"boundaries": packing.boundaries, "longest": packing.longest}


def packed_params(spec: Spec, boundaries: Tensor, longest: int) -> PackedSeqParams:
    """Padding has spans of its own, so none lies between the spans."""
    params = PackedSeqParams("thd", boundaries, boundaries, max_seqlen_q=longest, max_seqlen_kv=longest)
    if spec.parallel.cp > 1:  # only then, as older Transformer Engines wait for the GPU to compare these with the first
        params.cu_seqlens_q_padded = params.cu_seqlens_kv_padded = boundaries
    if spec.model.mamba_layers and hasattr(params, "seq_idx"):  # 0.16's mixer finds it for itself
        vars(params)["seq_idx"] = span_numbers(boundaries, spec.train.micro_batch * spec.train.seq_len)[None]
    return params


def span_numbers(boundaries: Tensor, tokens: int) -> Tensor:
    places = torch.arange(tokens, dtype=boundaries.dtype, device=boundaries.device)
    return torch.searchsorted(boundaries, places, right=True, out_int32=True) - 1


def context_places(boundaries: Tensor, tokens: int, rank: int, ranks: int) -> Tensor:
    """Where a context-parallel rank's tokens lie in the row: it has a piece from each end of every span."""
    span = span_numbers(boundaries // ranks, tokens // ranks)
    start, end = boundaries[span], boundaries[span + 1]
    piece = (end - start) // (2 * ranks)
    within = torch.arange(len(span), device=span.device) - start // ranks
    return within + torch.where(within < piece, start + rank * piece, end - (rank + 2) * piece)


def keep_within_examples(chunk: nn.Module, spec: Spec) -> None:
    """Adds what Megatron lacks for packs."""
    for module in chunk.modules():
        if isinstance(module, DotProductAttention):
            _mask_other_examples(module, spec.train.seq_len)
        if hasattr(module, "_resolve_cu_seqlens"):  # a DeltaNet waits for the GPU to check what the loader ensures
            vars(module)["_resolve_cu_seqlens"] = lambda _padded, own, *_, **__: own
    if spec.model.mtp_layers:
        _weigh_mtp_losses_by_the_mask()
    if spec.model.kv_lora_rank:
        _leave_values_unpadded()


@functools.cache
def _leave_values_unpadded() -> None:
    """From 0.18 latent attention widens a pack's values to its keys' width, for which cuDNN has no Blackwell kernel."""
    module = vars(multi_latent_attention)
    if prepare := module.get(name := "_prepare_mla_core_attention_value"):
        module[name] = lambda attention, query, value, _packs: prepare(attention, query, value, None)


def _mask_other_examples(attention: Any, seq_len: int) -> None:
    """The local layer takes no packs, so it gets the rows side by side again, and a mask on top of its own."""
    attend, softmax = attention.forward, attention.scale_mask_softmax
    fill = softmax.mask_func

    def forward(*inputs: Any, packed_seq_params: Any, **options: Any) -> Tensor:
        rows = (each.unflatten(0, (-1, seq_len)).transpose(0, 1).contiguous() for each in inputs[:3])
        span = span_numbers(packed_seq_params.cu_seqlens_q, len(inputs[0])).view(-1, 1, seq_len, 1)
        softmax.mask_func = lambda scores, hidden: fill(scores, hidden | (span != span.mT))
        return attend(*rows, *inputs[3:], **options).transpose(0, 1).flatten(0, 1).unflatten(1, (inputs[0].size(1), -1))

    attention.forward = forward


@functools.cache
def _weigh_mtp_losses_by_the_mask() -> None:
    """Megatron divides each by the sum that comes with the shifted mask. Ours holds the step's weights already."""
    modules = [importlib.import_module(f"megatron.core.{name}") for name in _CALL_ROLL]
    roll = modules[0].roll_tensor

    def roll_with_unit_sum(*arguments: Any, **options: Any) -> tuple[Tensor, Tensor | None]:
        rolled, total = roll(*arguments, **options)
        return rolled, total if total is None or options.get("packed_seq_params") is None else torch.ones_like(total)

    for module in modules:
        if hasattr(module, "roll_tensor"):
            vars(module)["roll_tensor"] = roll_with_unit_sum
