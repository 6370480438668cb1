"""The bytes that one layer keeps for its backward pass, for each token, counted tensor by tensor."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from harness.config.spec import ModelSpec

_CHUNK = 64  # positions that the delta rule takes at once
_FEED_FORWARD = ("mlp_input", "rows", "wide", "activation", "shared_experts")
# What each of Megatron's `recompute_modules` frees. `train.recompute=selective` on our decoder is `feed_forward`.
_FREED = {
    "core_attn": ("scores",),
    "layernorm": ("mixer_input", "mlp_input"),
    "moe_act": ("activation",),
    "shared_experts": ("shared_experts",),
    "mlp": _FEED_FORWARD[1:],
    "moe": _FEED_FORWARD[1:],
    "feed_forward": ("mlp_norm", *_FEED_FORWARD),
}


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """How a layer is computed, as far as that decides what it keeps."""

    code: Literal["eager", "compiled", "te", "megatron_te", "megatron_local"]
    on_gpu: bool
    plain: int  # bytes of an unquantized value
    narrow: float | None = None  # bytes of a value that a quantized product keeps
    tp: int = 1
    sp: int = 1  # ranks that share out the tokens between the tensor-parallel regions
    etp: int = 1
    seq_len: int = 0  # read only by unfused attention
    rows_factor: float = 1  # the experts' rows, over top-k for each token
    fp8_attention: bool = False
    fp8_activation_input: bool = False
    quantizes_output_again: bool = False  # the attention's projection keeps its plain input, and no quantized copy
    fused_router: bool = False

    @property
    def operand(self) -> float:
        return self.narrow or self.plain

    @property
    def megatron(self) -> bool:
        return self.code.startswith("megatron")


class Layer(NamedTuple):
    kept: float  # from its forward pass to its backward pass
    working: float  # on top of that, at the height of its backward pass


def layer_bytes(model: ModelSpec, kernels: Kernels, attends: bool, recomputed: Collection[str] = ()) -> Layer:
    """`recomputed` holds `full`, or keys of `_FREED`."""
    stream = kernels.plain * model.hidden / kernels.sp
    norm = norm_bytes(model, kernels, model.hidden) / kernels.sp
    mixer, mixer_working = (_attention if attends else _delta_net)(model, kernels)
    mlp, mlp_working = (_experts if model.experts else _mlp)(model, kernels)
    tensors = {"mixer_norm": norm, "mlp_norm": norm} | mixer | mlp
    everything = sum(tensors.values())
    freed = {name for module in recomputed if _applies(module, model) for name in _FREED.get(module, ())}
    kept = everything - sum(tensors.get(name, 0) for name in freed) + stream * ("mlp_norm" in freed)
    # The feed-forward half has gone by the time the mixer's backward pass runs.
    height = everything + stream + max(mlp_working, mixer_working - sum(mlp.values()) - norm)
    if "full" in recomputed:
        return Layer(stream, height)
    return Layer(kept, height - kept)


def norm_bytes(model: ModelSpec, kernels: Kernels, width: int) -> float:
    """A fused norm keeps its input. On a CPU torch composes RMSNorm, which keeps two fp32 tensors."""
    if model.norm == "layernorm" or kernels.code not in ("eager", "megatron_local"):
        return kernels.plain * width
    if not kernels.on_gpu:
        return 8 * width
    return (4 if model.zero_centered_norm and not kernels.megatron else kernels.plain) * width


def mtp_bytes(model: ModelSpec, kernels: Kernels) -> float:
    """What an MTP layer keeps besides its block: three norms, and the input of its projection."""
    return (3 * norm_bytes(model, kernels, model.hidden) + 2 * kernels.plain * model.hidden) / kernels.sp


def _applies(module: str, model: ModelSpec) -> bool:
    return not (module == "mlp" if model.experts else module.startswith("moe"))


def _attention(model: ModelSpec, kernels: Kernels) -> tuple[dict[str, float], float]:
    plain, queries, keys = kernels.plain, model.query_width, model.kv_width
    gate = queries * model.attention_output_gate
    inner: float = (1 if kernels.fp8_attention else plain) * (queries + 2 * keys)
    if kernels.code in ("eager", "compiled"):  # the values are a view, which keeps the whole projection alive
        inner = plain * (queries + 2 * keys + gate + (queries + keys) * (model.position == "rope"))
    if model.qk_norm:
        inner += norm_bytes(model, kernels, queries + keys)
        if kernels.code in ("eager", "compiled") and (kernels.on_gpu or kernels.code == "compiled" or plain == 4):
            inner -= min(plain * (queries + keys), norm_bytes(model, kernels, queries + keys))  # views of it too
    projected = plain * gate if kernels.quantizes_output_again or not kernels.narrow else kernels.narrow * queries
    output = plain * queries + projected + plain * gate
    scores, working = 0.0, 2.0 * plain * (queries + 2 * keys)
    if kernels.code == "megatron_local":  # it copies the keys and values for each head, and keeps the softmax
        inner += 2 * plain * (queries - keys)
        scores = model.heads * kernels.seq_len * (plain + (4 if plain < 4 else 0))
        working += 8 * model.heads * kernels.seq_len
    tensors = {
        "mixer_input": kernels.operand * model.hidden / kernels.sp,
        "attention": (inner + output + 4 * model.heads) / kernels.tp,
        "scores": scores / kernels.tp,
    }
    return tensors, working / kernels.tp


def _delta_net(model: ModelSpec, kernels: Kernels) -> tuple[dict[str, float], float]:
    plain, values, heads = kernels.plain, model.gdn_value_width, model.gdn_value_heads
    keys, channels = heads * model.gdn_key_head_dim, 2 * model.gdn_key_width + values
    states = keys * model.gdn_value_head_dim / _CHUNK
    if kernels.on_gpu and plain == 2:  # fla's kernels, which compute the states again
        rule: float = plain * (2 * keys + values + _CHUNK * heads)
        working = plain * (2 * states + 4 * keys + 4 * values)
    else:
        rule = 4 * (6 * keys + 3 * values + 6 * _CHUNK * heads + states + keys * model.gdn_key_head_dim / _CHUNK)
        working = 4 * (3 * states + 2 * keys)
        if kernels.megatron:  # it inverts a chunk's triangle row by row, and keeps a square for each row
            rule += 4 * heads * _CHUNK**2 / 3
    if kernels.code in ("eager", "megatron_local"):
        around = 12 * channels + norm_bytes(model, kernels, values) + 2 * plain * values
    else:
        around = (4 if kernels.code == "compiled" else 2 * plain) * channels + plain * values
    inner = plain * (channels + values) + around + rule + kernels.operand * values
    normed = (plain + (kernels.narrow or 0)) * model.hidden
    return {"mixer_input": normed / kernels.sp, "delta_net": inner / kernels.tp}, working / kernels.tp


def _wide_bytes(model: ModelSpec, kernels: Kernels) -> float:
    """For each feature between an MLP's two products: the first one's output, and SiLU's where it is not fused."""
    if model.activation != "swiglu":
        return kernels.plain
    if kernels.code == "eager":
        return 3 * kernels.plain
    return 2 * (1 if kernels.fp8_activation_input else kernels.plain)


def _mlp(model: ModelSpec, kernels: Kernels) -> tuple[dict[str, float], float]:
    width = (model.ffn or 0) / kernels.tp
    tensors = {
        "mlp_input": kernels.operand * model.hidden / kernels.sp,
        "wide": _wide_bytes(model, kernels) * width,
        "activation": kernels.operand * width,
    }
    # The activation's gradient takes its place, and the wide one's comes on top.
    gradients = 3 if model.activation == "swiglu" else 2
    if kernels.code == "megatron_local" and not kernels.on_gpu:
        gradients *= 2  # its fused function runs uncompiled
    if kernels.code == "eager" and kernels.narrow:
        gradients *= 3  # quantizing the wide gradient takes two fp32 copies of it
    gathered = 2 * kernels.plain * model.hidden * (kernels.sp > 1)
    return tensors, (gradients * kernels.plain - kernels.operand) * width + gathered


def _experts(model: ModelSpec, kernels: Kernels) -> tuple[dict[str, float], float]:
    plain, hidden, shared = kernels.plain, model.hidden, model.shared_expert_ffn
    rows, width = model.top_k * kernels.rows_factor * kernels.etp / kernels.sp, model.expert_ffn / kernels.etp
    # A row is weighted inside its expert. Only our eager code keeps it from before that too.
    unweighted = plain if kernels.code == "eager" and not kernels.megatron else 0
    routing = (16 if kernels.megatron and not kernels.fused_router else 4) * model.experts + 32 * model.top_k
    tensors = {
        "mlp_input": (plain * hidden + routing) / kernels.sp,
        "rows": rows * kernels.operand * hidden,
        "wide": rows * _wide_bytes(model, kernels) * width,
        "activation": rows * (kernels.operand + unweighted) * width,
    }
    if shared:
        inner = (_wide_bytes(model, kernels) + kernels.operand) * shared / kernels.tp
        tensors["shared_experts"] = inner + (plain + (kernels.narrow or 0)) * hidden / kernels.sp
    copies = 1 if kernels.code == "compiled" else 2
    if kernels.code == "eager" and kernels.narrow:
        copies += 3  # as in an MLP
    return tensors, rows * plain * max(copies * hidden, 2 * width)
