"""Gives Megatron's model the plain decoder's starting values, so that no layout or backend changes the losses."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from megatron.core import parallel_state
from torch import Tensor

from harness.architecture.model import ModelSpec
from harness.architecture.parts.attention import Attention
from harness.architecture.parts.delta_net import DeltaNet
from harness.architecture.parts.experts import Experts
from harness.architecture.parts.latent_attention import LatentAttention
from harness.architecture.parts.mamba import Mamba
from harness.backends.megatron.latent_attention import with_interleaved_rope
from harness.config.errors import InputError
from harness.models.linear import section_rows
from harness.models.weights import WeightSource

# Megatron's modules, with local layers or Transformer Engine's, by the plain decoder's names.
_WHOLE = {
    "embedding.position_embeddings": "positions",
    "decoder.final_layernorm": "norm",
    "input_layernorm": "attention.norm",
    "self_attention.linear_qkv.layer_norm": "attention.norm",
    "self_attention.in_proj.layer_norm": "attention.norm",
    "self_attention.q_layernorm": "attention.q_norm",
    "self_attention.k_layernorm": "attention.k_norm",
    "self_attention.kv_layernorm": "attention.kv_norm",
    "self_attention.linear_q_up_proj.layer_norm": "attention.q_norm",
    "self_attention.linear_kv_up_proj.layer_norm": "attention.kv_norm",
    "self_attention.out_norm": "attention.out_norm",
    "pre_mlp_layernorm": "feed_forward.norm",
    "mlp.linear_fc1.layer_norm": "feed_forward.norm",
    "mlp.router": "feed_forward.router",
    "mlp.fc1_latent_proj": "feed_forward.to_latent",
    "mlp.fc2_latent_proj": "feed_forward.latent_out",
    "mlp.shared_experts.gate": "feed_forward.shared.gate",
    "decoder.final_norm": "norm",
    "norm": "attention.norm",
    "mixer.in_proj.layer_norm": "attention.norm",
    "enorm": "embedding_norm",
    "hnorm": "hidden_norm",
    "final_layernorm": "norm",
}
_SPLIT_BY_ROWS = {"embedding.word_embeddings": "embedding", "output_layer": "head", "eh_proj": "projection"}
_SPLIT_BY_COLUMNS = {
    "self_attention.linear_proj": "attention.out",
    "self_attention.out_proj": "attention.out",
    "mixer.out_proj": "attention.out",
    "mlp.linear_fc2": "feed_forward.down",
    "mlp.shared_experts.linear_fc2": "feed_forward.shared.down",
}
_GATE_AND_UP = {"mlp.linear_fc1": "feed_forward.up", "mlp.shared_experts.linear_fc1": "feed_forward.shared.up"}
_INPUT_PROJECTIONS = {
    "self_attention.linear_qkv": "attention.qkv",
    "self_attention.in_proj": "attention.qkvz",
    "mixer.in_proj": "attention.zxbcdt",
}
_LATENT_PROJECTION = re.compile(r"self_attention\.linear_(q|q_down|q_up|kv_down|kv_up)_proj")
_MAMBA = {  # tensor parallelism splits each of their sections
    "mixer.in_proj": "zxbcdt", "mixer.conv1d": "conv", "mixer.norm": "out_norm", "mixer.dt_bias": "step_bias",
    "mixer.A_log": "a_log", "mixer.D": "skip",
}  # fmt: skip
_EXPERT = re.compile(r"mlp\.experts\.(?:local_experts\.(\d+)\.)?linear_fc([12])\.(?:weight|bias)(\d+)?")


class Rows(NamedTuple):
    name: str
    first: int
    size: int


class Share(NamedTuple):
    """One rank's place in a tensor-parallel group."""

    rank: int
    ranks: int

    def of(self, rows: Rows) -> Rows:
        size = rows.size // self.ranks
        return Rows(rows.name, rows.first + self.rank * size, size)


class Filler:
    def __init__(self, model: ModelSpec, config: Any, source: WeightSource) -> None:
        self._model, self._config, self._source = model, config, source
        self._attention, self._experts = Attention(model), Experts(model)
        self._tp = Share(parallel_state.get_tensor_model_parallel_rank(), config.tensor_model_parallel_size)
        self._etp = Share(parallel_state.get_expert_tensor_parallel_rank(), config.expert_tensor_parallel_size)
        local_experts = model.experts // config.expert_model_parallel_size
        self._first_expert = parallel_state.get_expert_model_parallel_rank() * local_experts

    @torch.no_grad()
    def fill(self, chunk: Any) -> None:
        for name, parameter in chunk.named_parameters():
            prefix, local = _split_name(chunk, name)
            values = self._values(prefix, local, parameter).reshape(parameter.shape).to(parameter.dtype)
            if not parameter.requires_grad and self._config.fp8 and self._config.fp8_recipe == "delayed":
                _fit_scale(parameter, values)
            parameter.copy_(values)
            if hasattr(parameter, "_high_precision_init_val"):  # a quantized weight's fp32 master starts from this
                parameter._high_precision_init_val = values.cpu() if parameter.requires_grad else None
        for name, buffer in chunk.named_buffers():
            if name.endswith("router.expert_bias"):
                self._source.fill(f"{_split_name(chunk, name)[0]}feed_forward.router.expert_bias", buffer, 0)

    def _values(self, prefix: str, name: str, like: Tensor) -> Tensor:
        if (expert := _EXPERT.fullmatch(name)) and (index := expert[1] or expert[3]):
            return self._expert(prefix, int(index), expert[2] == "1", like)
        module, kind = match.groups() if (match := re.fullmatch(r"(.+)[._](weight|bias)", name)) else (name, "")
        size, tp = len(like), self._tp
        if name in ("self_attention.dt_bias", "self_attention.A_log"):
            plain = f"{prefix}attention.{name.partition('.')[2].lower()}"
            return self._read([tp.of(Rows(plain, 0, size * tp.ranks))], like)
        if name == "self_attention.core_attention.softmax_offset":
            return self._read([tp.of(Rows(f"{prefix}attention.core.sinks", 0, size * tp.ranks))], like)
        if name in _MAMBA or module in _MAMBA:
            own = _MAMBA.get(name) or f"{_MAMBA[module]}.{kind}"
            sizes = [section.size for section in Mamba(self._model).weights[own].sections]
            return self._read([tp.of(rows) for rows in _consecutive(f"{prefix}attention.{own}", sizes)], like)
        if module in _WHOLE:
            values = self._read([Rows(f"{prefix}{_WHOLE[module]}.{kind}", 0, size)], like)
            # Qwen3-Next centres every norm on zero but this one. Megatron makes no exception.
            return values - 1 if module.endswith("out_norm") and self._model.zero_centered_norm else values
        if module in _SPLIT_BY_ROWS:
            plain = "embedding" if module == "output_layer" and self._model.tied_embeddings else _SPLIT_BY_ROWS[module]
            return self._read([tp.of(Rows(f"{prefix}{plain}.{kind}", 0, size * tp.ranks))], like)
        if module in _SPLIT_BY_COLUMNS:
            return self._columns(Rows(f"{prefix}{_SPLIT_BY_COLUMNS[module]}.{kind}", 0, size), tp, like)
        if module in _GATE_AND_UP:
            return self._gate_and_up(Rows(f"{prefix}{_GATE_AND_UP[module]}.{kind}", 0, size * tp.ranks), tp, like)
        if projection := _LATENT_PROJECTION.fullmatch(module):
            return self._latent_projection(prefix, "q_up" if projection[1] == "q" else projection[1], like)
        if module == "self_attention.linear_qkv":
            return self._read(self._by_key_head(f"{prefix}attention.qkv.{kind}"), like).chunk(tp.ranks)[tp.rank]
        if module in ("self_attention.in_proj", "self_attention.conv1d"):
            return self._read([tp.of(rows) for rows in self._delta_net(prefix, module.endswith("in_proj"))], like)
        raise InputError(f"there are no starting values for Megatron's parameter {name}.")

    def _expert(self, prefix: str, local_index: int, up: bool, like: Tensor) -> Tensor:
        name = f"experts.{'up' if up else 'down'}{'.weight' if like.dim() > 1 else '_bias'}"
        plain, size = f"{prefix}feed_forward.{name}", self._experts.weights[name].rows
        rows = Rows(plain, (self._first_expert + local_index) * size, size)
        if not up:
            return self._columns(rows, self._etp, like)
        values, run = (
            self._gate_and_up(rows, self._etp, like),
            getattr(self._config, "moe_mlp_glu_interleave_size", None),
        )
        return values.unflatten(0, (2, -1, run)).transpose(0, 1) if run and self._model.gated else values

    def _latent_projection(self, prefix: str, name: str, like: Tensor) -> Tensor:
        """Local layers split a down-projection over the ranks, and Transformer Engine's keep it whole."""
        rows = LatentAttention(self._model).weights[f"{name}.weight"].rows
        values = self._read([Rows(f"{prefix}attention.{name}.weight", 0, rows)], like)
        if name in ("q_up", "kv_down"):
            values = with_interleaved_rope(values, self._model, self._model.head_dim if name == "q_up" else rows)
        return values if len(like) == rows else values.chunk(self._tp.ranks)[self._tp.rank]

    def _gate_and_up(self, rows: Rows, share: Share, like: Tensor) -> Tensor:
        halves = 2 if self._model.gated else 1
        return self._read([share.of(Share(half, halves).of(rows)) for half in range(halves)], like)

    def _by_key_head(self, name: str) -> list[Rows]:
        """Megatron keeps each key head with its queries, their gates and its value."""
        query, key, value, *gate = _consecutive(name, section_rows(self._attention, "qkv"))
        parts, heads = [query, *gate, key, value], self._model.kv_heads
        return [Share(head, heads).of(part) for head in range(heads) for part in parts]

    def _delta_net(self, prefix: str, projection: bool) -> list[Rows]:
        names, part = ("qkvz", "ba") if projection else ("conv",), DeltaNet(self._model)
        return [rows for n in names for rows in _consecutive(f"{prefix}attention.{n}.weight", section_rows(part, n))]

    def _columns(self, rows: Rows, share: Share, like: Tensor) -> Tensor:
        if like.dim() == 1:  # a bias, which is added after the ranks' parts are summed
            return self._read([rows], like)
        return self._read([rows], like, columns=like.size(1) * share.ranks).chunk(share.ranks, dim=1)[share.rank]

    def _read(self, parts: Sequence[Rows], like: Tensor, columns: int | None = None) -> Tensor:
        row_shape = () if like.dim() == 1 else (columns or like.size(-1),)
        values = torch.empty(sum(part.size for part in parts), *row_shape, device=like.device)
        for part, rows in zip(parts, values.split([part.size for part in parts]), strict=True):
            self._source.fill(part.name, rows, part.first)
        return values


def plain_gemm(chunk: Any, module: str) -> str | None:
    """The plain decoder's name for one of a chunk's linear layers that can take an adapter."""
    prefix, name = _split_name(chunk, module)
    if projection := _LATENT_PROJECTION.fullmatch(name):
        return f"{prefix}attention.{'q_up' if projection[1] == 'q' else projection[1]}"
    plain = (_WHOLE | _SPLIT_BY_COLUMNS | _GATE_AND_UP | _INPUT_PROJECTIONS).get(name)
    return plain and prefix + plain


def _fit_scale(weight: Any, values: Tensor) -> None:
    """Delayed scaling starts at a scale of 1, and no update would ever quantize a frozen weight with a better one."""
    if quantizer := getattr(weight, "_quantizer", None):
        largest = values.abs().max().float()
        quantizer.scale.copy_(torch.where(largest > 0, torch.finfo(torch.float8_e4m3fn).max / largest, 1.0))


def _consecutive(name: str, sizes: Sequence[int]) -> list[Rows]:
    return [Rows(name, sum(sizes[:index]), size) for index, size in enumerate(sizes)]


def _split_name(chunk: Any, name: str) -> tuple[str, str]:
    """The plain decoder's prefix for the layer that a parameter is in, and the parameter's name within that layer."""
    if layer := re.fullmatch(r"decoder\.layers\.(\d+)\.(.+)", name):
        return f"blocks.{chunk.decoder.layers[int(layer[1])].layer_number - 1}.", layer[2]
    if layer := re.fullmatch(
        r"mtp\.layers\.(\d+)\.((?:transformer_layer|mtp_model_layer)\.(?:layers\.\d+\.)?)?(.+)", name
    ):
        return f"mtp.{layer[1]}.{'block.' if layer[2] else ''}", layer[3]
    return "", name
