"""Puts Transformer Engine's fused modules in the place of the plain decoder's."""

import functools
import itertools
import re
from collections.abc import Collection
from typing import TypedDict

import torch
import transformer_engine.pytorch as te
from torch import Tensor, nn

from harness.architecture.model import ModelSpec
from harness.architecture.part import Part
from harness.architecture.parts import attention, experts, mlp
from harness.data.batch import Packing
from harness.models.decoder import Block, Mixture
from harness.models.linear import has_bias, sides
from harness.models.moe import Experts
from harness.models.windowed_attention import WindowedCore
from harness.precision.grouped import bounds_on_host


class _Placement(TypedDict):
    device: str
    params_dtype: torch.dtype


# fp32 like the plain decoder's parameters: FSDP keeps them as the master weights, and hands the modules bf16 copies.
_ON_META: _Placement = {"device": "meta", "params_dtype": torch.float32}
_PLAIN_NAMES = {
    r"qkv\.layer_norm_(weight|bias)$": r"norm.\1",
    r"fused\.layer_norm_(weight|bias)$": r"norm.\1",
    r"fused\.fc1_(weight|bias)$": r"up.\1",
    r"fused\.fc2_(weight|bias)$": r"down.\1",
    r"core\.softmax_offset$": "core.sinks",
}


class FusedMlp(nn.Module):
    def __init__(self, spec: ModelSpec, width: int, placement: _Placement = _ON_META) -> None:
        super().__init__()
        self.fused = te.LayerNormMLP(
            spec.hidden,
            width,
            eps=spec.norm_eps,
            bias=spec.bias,
            normalization=_normalization(spec),
            activation=spec.activation,
            **placement,
        )

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        return self.fused(x), None


class GroupedExperts(Experts):
    def __init__(self, spec: ModelSpec, alignment: int, placement: _Placement = _ON_META) -> None:
        with torch.device("meta"):
            super().__init__(spec)
        self.alignment = alignment
        part = experts.Experts(spec)
        self.up = te.GroupedLinear(spec.experts, *sides(part, "experts.up"), bias=False, **placement)
        self.down = te.GroupedLinear(spec.experts, *sides(part, "experts.down"), bias=False, **placement)

    def transform(self, rows: Tensor, row_weights: Tensor, ends: Tensor) -> Tensor:
        # GroupedLinear takes its sizes on the host. Spare rows are cut off: in NVFP4 they could add half again.
        bounds = bounds_on_host(ends, len(rows), self.alignment)
        sizes = [end - start for start, end in itertools.pairwise(bounds)]
        spare = len(rows) - bounds[-1]
        wide = self.add_up_bias(self.up(rows[: bounds[-1]] if spare else rows, sizes), ends)
        row_weights = row_weights[: bounds[-1]].clone()  # a view would be guarded by the size of its base
        for tensor in (wide, row_weights):  # the count changes with the routing, and must not recompile
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        used = self.down(self.activate(wide, row_weights), sizes)
        return nn.functional.pad(used, (0, 0, 0, spare)) if spare else used


def convert_block(block: Block, spec: ModelSpec, expert_alignment: int, lora_targets: Collection[str] = ()) -> None:
    convert_linears(block, spec, expert_alignment, _ON_META, lora_targets)
    core = block.attention.core
    window = core.part.window if isinstance(core, WindowedCore) else 0
    block.attention.core = te.DotProductAttention(
        spec.heads,
        spec.head_dim,
        num_gqa_groups=spec.kv_heads,
        qkv_format="bshd",
        attn_mask_type="causal",
        window_size=(window - 1, 0),  # -1 is its word for no limit
        softmax_type="learnable" if spec.attention_sinks else "vanilla",
    )
    if spec.attention_sinks:  # it makes its own on the GPU, and ours wait on `meta`
        block.attention.core.softmax_offset = core.sinks
    block.attention.attend_in_packs = functools.partial(_attend_in_packs, block.attention.core)


def _attend_in_packs(core: nn.Module, q: Tensor, k: Tensor, v: Tensor, packing: Packing) -> Tensor:
    mixed = core(
        *(x.flatten(0, 1) for x in (q, k, v)),
        qkv_format="thd",
        attn_mask_type="padding_causal",
        cu_seqlens_q=packing.boundaries,
        cu_seqlens_kv=packing.boundaries,
        max_seqlen_q=packing.longest,
        max_seqlen_kv=packing.longest,
        pad_between_seqs=False,
    )
    return mixed.unflatten(0, q.shape[:2])


def convert_linears(
    block: Block, spec: ModelSpec, expert_alignment: int, placement: _Placement, lora_targets: Collection[str] = ()
) -> None:
    """An adapter needs its GEMM's own input and output, so such a GEMM is fused with nothing."""

    def alone(part: Part, name: str) -> nn.Module:
        return te.Linear(*sides(part, name), bias=has_bias(part, name), **placement)

    mixer, part = block.attention, attention.Attention(spec)
    if "qkv" in lora_targets:
        mixer.qkv = alone(part, "qkv")
    else:
        mixer.norm = nn.Identity()
        mixer.qkv = te.LayerNormLinear(
            *sides(part, "qkv"),
            eps=spec.norm_eps,
            bias=has_bias(part, "qkv"),
            normalization=_normalization(spec),
            **placement,
        )
    mixer.out = alone(part, "out")
    if isinstance(block.feed_forward, Mixture):
        plain, grouped = block.feed_forward.experts, GroupedExperts(spec, expert_alignment, placement)
        for name, bias in plain.named_parameters(recurse=False):
            setattr(grouped, name, bias)
        block.feed_forward.experts = grouped
    elif {"up", "down"}.intersection(lora_targets):
        dense = mlp.Mlp(spec, block.feed_forward.down.in_features)
        block.feed_forward.up, block.feed_forward.down = alone(dense, "up"), alone(dense, "down")
    else:
        block.feed_forward = FusedMlp(spec, block.feed_forward.down.in_features, placement)


def plain_parameter(name: str, spec: ModelSpec) -> tuple[str, int]:
    """The plain decoder's parameter that holds this one's values, and the row at which they start."""
    if expert := re.fullmatch(r"(.*\.experts\.(up|down)\.weight)(\d+)", name):
        return expert[1], int(expert[3]) * experts.Experts(spec).weights[f"experts.{expert[2]}.weight"].rows
    for pattern, plain in _PLAIN_NAMES.items():
        name = re.sub(pattern, plain, name)
    return name, 0


def _normalization(spec: ModelSpec) -> str:
    return "RMSNorm" if spec.norm == "rmsnorm" else "LayerNorm"
