"""Causal attention, in which several query heads may share a key head."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from harness.architecture.kernels import Kernels, norm_bytes
from harness.architecture.part import Activations, CacheTensor, Part
from harness.architecture.weights import Rows, Weight, linear, norm


class Attention(Part):
    divided: ClassVar = {"tp": ("heads", "kv_heads")}
    freed_by: ClassVar = {"core_attn": ("scores",), "layernorm": ("input",)}

    def declare(self) -> Iterator[Weight]:
        model, gated = self.model, self.model.attention_output_gate
        query = Rows(model.query_width, "self_attn.q_proj", model.head_dim)
        key, value = (Rows(model.kv_width, f"self_attn.{kind}_proj", model.head_dim) for kind in "kv")
        yield from norm("norm", model, "input_layernorm")
        yield from linear(
            "qkv",
            *(query, key, value, *[query] * gated),  # a checkpoint keeps each head's gate after its queries
            columns=model.hidden,
            bias=model.bias or model.qkv_bias,
            split="rows",
            sized_by=f"model.({'2 ' * gated}heads + 2 kv_heads) x head_dim",
            groups=model.heads if gated else 1,
        )
        for kind in "qk" * model.qk_norm:
            yield from norm(f"{kind}_norm", model, f"self_attn.{kind}_norm", model.head_dim)
        yield from linear(
            "out",
            Rows(model.hidden, "self_attn.o_proj"),
            columns=model.query_width,
            bias=model.bias,
            split="columns",
            sized_by="model.heads x head_dim",
        )

    def features(self) -> Iterator[str]:
        yield "attention"
        yield from ["attention output gate"] * self.model.attention_output_gate

    def problems(self) -> Iterator[str]:
        model = self.model
        if model.heads % model.kv_heads:
            yield f"model: heads={model.heads} must be a multiple of kv_heads={model.kv_heads}."
        if model.position == "rope" and model.head_dim % 2:
            yield f"model: RoPE needs an even head_dim, not {model.head_dim}."
        if model.position == "rope" and (model.rotary_fraction > 1 or not model.rotary_dim or model.rotary_dim % 2):
            yield (
                f"model: RoPE turns head_dim={model.head_dim} x rotary_fraction={model.rotary_fraction} = "
                f"{model.rotary_dim} features, which must be an even number from 2 to {model.head_dim}."
            )

    def unquantized(self) -> Mapping[str, str]:
        return {"core": "attention scores and values stay in bf16"}

    def other_multiply_adds(self, seq_len: int, causal: bool) -> int:
        """The scores, and their sum over the values. The causal mask halves both."""
        return self.model.query_width * seq_len * (1 if causal else 2)

    def cache(self, positions: int) -> tuple[CacheTensor, ...]:
        return (CacheTensor((self.model.kv_heads, positions, self.model.head_dim), "kv_cache"),) * 2

    @property
    def kv_width(self) -> int:
        return 2 * self.model.kv_width

    @property
    def prefill_width(self) -> int:
        return 4 * self.model.query_width

    @property
    def elementwise_values(self) -> int:
        model = self.model
        passes = 4 * (model.position == "rope") + 5 * model.qk_norm + 8 * model.attention_output_gate + 2
        return passes * (model.query_width + model.kv_width)

    @property
    def launches(self) -> Mapping[str, int]:
        return {"attn": 36}

    def activations(self, kernels: Kernels) -> Activations:
        model = self.model
        plain, queries, keys = kernels.plain, model.query_width, model.kv_width
        gate = queries * model.attention_output_gate
        inner: float = (1 if kernels.fp8_attention else plain) * (queries + 2 * keys)
        # The values are a view, which keeps the whole projection alive.
        if kernels.code in ("eager", "compiled") and not kernels.packs_heads:
            inner = plain * (queries + 2 * keys + gate + (queries + keys) * (model.position == "rope"))
        if model.qk_norm:
            inner += norm_bytes(model, kernels, queries + keys)
            if kernels.code in ("eager", "compiled") and (kernels.on_gpu or kernels.code == "compiled" or plain == 4):
                inner -= min(plain * (queries + keys), norm_bytes(model, kernels, queries + keys))  # views of it too
        projected = plain * gate if kernels.quantizes_output_again or not kernels.narrow else kernels.narrow * queries
        if kernels.frozen:  # without a gate, an adapter reads the output that attention keeps anyway
            projected = kernels.input_of("out") * gate
        output = plain * queries + projected + plain * gate
        scores, working = 0.0, 2.0 * plain * (queries + 2 * keys)
        if kernels.code == "megatron_local":  # it copies the keys and values for each head, and keeps the softmax
            inner += 2 * plain * (queries - keys)
            scores = model.heads * kernels.seq_len * (plain + (4 if plain < 4 else 0))
            working += 8 * model.heads * kernels.seq_len
        elif kernels.packed and not kernels.on_gpu:  # the kernel keeps the mask, as values to add to the scores
            scores = plain * kernels.seq_len
        tensors = {
            "input": kernels.normed_input_of("qkv") * model.hidden,
            "attention": (inner + output + 4 * model.heads) / kernels.tp,
            "scores": scores / kernels.tp,
        }
        return Activations(tensors, working / kernels.tp)
