"""Multi-head latent attention (MLA), from DeepSeek-V2 (arXiv:2405.04434).

Every head's keys and values are projected up from one narrow latent, and all heads share the part of the key that RoPE
turns. The KV cache holds only those two. Queries may pass through a latent of their own.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import ClassVar

from harness.architecture.kernels import Kernels, norm_bytes
from harness.architecture.part import Activations, CacheTensor, Part
from harness.architecture.weights import Rows, Weight, linear, norm

SETTINGS = ("q_lora_rank", "kv_lora_rank", "qk_rope_dim", "v_head_dim", "yarn_mscale", "qk_rope_interleaved")
LATENT_NORM_EPS = 1e-6  # DeepSeek's code and transformers' do not read it from the config
_PLAIN_ATTENTIONS = {"qk_norm": False, "bias": False, "qkv_bias": False, "norm": "rmsnorm", "position": "rope"}


class LatentAttention(Part):
    divided: ClassVar = {"tp": ("heads", "kv_heads")}
    freed_by: ClassVar = {
        "core_attn": ("scores",),
        "layernorm": ("input",),
        "mla_up_proj": ("up_inputs", "qkv"),
        "offloaded core_attn": ("qkv", "scores"),
        "offloaded attn_proj": ("output",),
    }

    @property
    def unrotated_dim(self) -> int:
        """The features of a head's query and key that RoPE leaves alone. They come first."""
        return self.model.head_dim - self.model.qk_rope_dim

    @property
    def value_width(self) -> int:
        return self.model.heads * self.model.v_head_dim

    @property
    def cached_width(self) -> int:
        return self.model.kv_lora_rank + self.model.qk_rope_dim

    @property
    def mscale(self) -> float:
        """YaRN's factor on every feature of the queries and keys."""
        return 1 + self.model.yarn_mscale * math.log(max(self.model.rope_scaling_factor or 1, 1)) / 10

    @property
    def softmax_scale(self) -> float:
        return self.mscale**2 / math.sqrt(self.model.head_dim)

    def declare(self) -> Iterator[Weight]:
        model, key_and_value = self.model, self.unrotated_dim + self.model.v_head_dim
        yield from norm("norm", model, "input_layernorm")
        if rank := model.q_lora_rank:
            queries = Rows(rank, "self_attn.q_a_proj")
            yield from linear("q_down", queries, columns=model.hidden, sized_by="model.q_lora_rank")
            yield from self._latent_norm("q", rank)
        yield from linear(
            "q_up",
            Rows(model.query_width, f"self_attn.{'q_b_proj' if rank else 'q_proj'}", model.head_dim),
            columns=rank or model.hidden,
            split="rows",
            sized_by="model.heads x head_dim",
        )
        yield from linear(
            "kv_down",
            *(Rows(size, "self_attn.kv_a_proj_with_mqa") for size in (model.kv_lora_rank, model.qk_rope_dim)),
            columns=model.hidden,
            sized_by="model.kv_lora_rank, alone and with qk_rope_dim,",
        )
        yield from self._latent_norm("kv", model.kv_lora_rank)
        yield from linear(
            "kv_up",
            Rows(model.heads * key_and_value, "self_attn.kv_b_proj", key_and_value),
            columns=model.kv_lora_rank,
            split="rows",
            sized_by="model.heads x (head_dim - qk_rope_dim + v_head_dim)",
            absorbed=True,
        )
        yield from linear(
            "out",
            Rows(model.hidden, "self_attn.o_proj"),
            columns=self.value_width,
            split="columns",
            sized_by="model.heads x v_head_dim",
        )

    def _latent_norm(self, kind: str, width: int) -> Iterator[Weight]:
        """Megatron-Bridge's FLOP count includes these two norms."""
        for weight in norm(f"{kind}_norm", self.model, f"self_attn.{kind}_a_layernorm", width):
            yield dataclasses.replace(weight, in_flops=True)

    def features(self) -> Iterator[str]:
        yield "latent attention"

    def problems(self) -> Iterator[str]:
        model = self.model
        for name in ("kv_lora_rank", "qk_rope_dim", "v_head_dim"):
            if not getattr(model, name):
                yield f"model.{name} must be above 0 for latent attention."
        if model.kv_heads != model.heads:
            yield f"model: latent attention has a key for each head. Set model.kv_heads={model.heads}."
        if model.qk_rope_dim % 2 or self.unrotated_dim <= 0:
            yield f"model: qk_rope_dim={model.qk_rope_dim} must be even, and below head_dim={model.head_dim}."
        for name, only in _PLAIN_ATTENTIONS.items():
            if getattr(model, name) != only:
                yield f"model.{name} must be {str(only).lower()} for latent attention."
        if model.rope_scaling_factor is not None and model.rope_scaling != "yarn":
            yield f"model.rope_scaling must be yarn for latent attention, not {model.rope_scaling}."

    def unquantized(self) -> Mapping[str, str]:
        return {"core": "attention scores and values stay in bf16"}

    def other_multiply_adds(self, seq_len: int, causal: bool) -> int:
        """The scores, and their sum over the values. The causal mask halves both."""
        return (self.model.query_width + self.value_width) * seq_len // (2 if causal else 1)

    def cache(self, positions: int) -> tuple[CacheTensor, ...]:
        return (CacheTensor((positions, self.cached_width), "kv_cache"),)

    @property
    def kv_width(self) -> int:
        return self.model.query_width + self.value_width

    @property
    def prefill_width(self) -> int:
        return 3 * self.model.query_width + 2 * self.value_width

    @property
    def elementwise_values(self) -> int:
        """RoPE turns a part of the queries in place, and writes the keys and values anew."""
        return 4 * (self.model.heads * self.model.qk_rope_dim + self.kv_width) + 2 * self.value_width

    @property
    def launches(self) -> Mapping[str, int]:
        return {"attn": 60}

    def activations(self, kernels: Kernels) -> Activations:
        model, plain = self.model, kernels.plain
        queries, values, latents = model.query_width, self.value_width, model.q_lora_rank + model.kv_lora_rank
        qkv: float = (1 if kernels.fp8_attention else plain) * (2 * queries + values)
        if not kernels.megatron:  # the values are a view, which keeps the whole projection alive
            qkv += plain * model.heads * self.unrotated_dim
        projected = 0 if kernels.quantizes_output_again else kernels.narrow_copy * values
        scores, working = 0.0, float(plain * (3 * queries + 2 * values))
        if kernels.code == "megatron_local":  # it keeps the softmax
            scores = model.heads * kernels.seq_len * (plain + (4 if plain < 4 else 0))
            working += 8 * model.heads * kernels.seq_len
        elif kernels.packed and not kernels.on_gpu:  # the kernel keeps the mask
            scores = plain * kernels.seq_len
        # Two GEMMs read the input, and each keeps a quantized copy of its own.
        normed = 2 * kernels.narrow_copy or kernels.input_of("q_down" if model.q_lora_rank else "q_up", "kv_down")
        ups = {"q_up": model.q_lora_rank, "kv_up": model.kv_lora_rank}
        tensors = {
            "input": normed * model.hidden / kernels.sp,
            "latents": norm_bytes(model, kernels, latents + model.qk_rope_dim) / kernels.sp,
            "up_inputs": sum(kernels.normed_input_of(name) * width for name, width in ups.items()),
            "qkv": qkv / kernels.tp,
            "output": (plain * values + projected + 4 * model.heads) / kernels.tp,
            "scores": scores / kernels.tp,
        }
        return Activations(tensors, working / kernels.tp)
