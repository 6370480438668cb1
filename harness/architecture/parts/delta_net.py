"""The gated DeltaNet: linear attention, whose cache is a state of fixed size."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from harness.architecture.kernels import Kernels, norm_bytes
from harness.architecture.part import Activations, CacheTensor, Part
from harness.architecture.weights import Rows, Weight, linear, norm

SIZES = ("gdn_key_heads", "gdn_value_heads", "gdn_key_head_dim", "gdn_value_head_dim", "gdn_conv_kernel")
_CHUNK = 64  # positions that the delta rule takes at once


class DeltaNet(Part):
    divided: ClassVar = {"tp": ("gdn_key_heads", "gdn_value_heads")}
    freed_by: ClassVar = {"layernorm": ("input",)}

    @property
    def channels(self) -> int:
        """The queries, keys and values that pass through the convolution."""
        return 2 * self.model.gdn_key_width + self.model.gdn_value_width

    def declare(self) -> Iterator[Weight]:
        model, heads = self.model, self.model.gdn_value_heads
        qkv = (model.gdn_key_width, model.gdn_key_width, model.gdn_value_width)
        by_key_head: dict[str, Any] = {"columns": model.hidden, "split": "rows", "groups": model.gdn_key_heads}
        yield from norm("norm", model, "input_layernorm")
        yield from linear(
            "qkvz",
            *(Rows(width, "linear_attn.in_proj_qkvz") for width in (*qkv, model.gdn_value_width)),
            sized_by="2 x (model.gdn_key_heads x gdn_key_head_dim + gdn_value_heads x gdn_value_head_dim)",
            **by_key_head,
        )
        yield from linear("ba", *[Rows(heads, "linear_attn.in_proj_ba")] * 2, quantized=False, **by_key_head)
        taps = (Rows(width, "linear_attn.conv1d") for width in qkv)
        yield from linear("conv", *taps, columns=model.gdn_conv_kernel, split="rows", quantized=False)
        yield Weight("dt_bias", (Rows(heads, "linear_attn.dt_bias"),), split="rows")
        yield Weight("a_log", (Rows(heads, "linear_attn.A_log"),), split="rows")
        yield Weight("out_norm.weight", (Rows(model.gdn_value_head_dim, "linear_attn.norm.weight"),))
        yield from linear(
            "out",
            Rows(model.hidden, "linear_attn.out_proj"),
            columns=model.gdn_value_width,
            split="columns",
            sized_by="model.gdn_value_heads x gdn_value_head_dim",
        )

    def features(self) -> Iterator[str]:
        yield "gated DeltaNet"

    def problems(self) -> Iterator[str]:
        model = self.model
        if missing := [name for name in SIZES if not getattr(model, name)]:
            yield f"model.{missing[0]} must be above 0, as {model.gdn_layers} layers are DeltaNets."
        elif model.gdn_value_heads % model.gdn_key_heads:
            yield (
                f"model: gdn_value_heads={model.gdn_value_heads} must be a multiple of "
                f"gdn_key_heads={model.gdn_key_heads}."
            )

    def unquantized(self) -> Mapping[str, str]:
        return {
            "ba": "too narrow for a quantized GEMM, and an error in a decay compounds",
            "conv": "a convolution of single channels has no GEMM",
            "rule": "the delta rule's state sums over the whole sequence",
        }

    def other_multiply_adds(self, seq_len: int, causal: bool) -> int:
        """The recurrence, as Megatron-Bridge counts it."""
        return 4 * self.model.gdn_value_width * self.model.gdn_value_head_dim

    def cache(self, positions: int) -> tuple[CacheTensor, ...]:
        model = self.model
        return (
            CacheTensor((model.gdn_value_heads, model.gdn_key_head_dim, model.gdn_value_head_dim), "float32"),
            CacheTensor((model.gdn_conv_kernel - 1, self.channels), "plain"),
        )

    @property
    def prefill_width(self) -> int:
        return 24 * self.model.gdn_value_width

    @property
    def elementwise_values(self) -> int:
        return 40 * self.channels

    @property
    def launches(self) -> Mapping[str, int]:
        return {"attn": 90}

    def activations(self, kernels: Kernels) -> Activations:
        model = self.model
        plain, values, heads = kernels.plain, model.gdn_value_width, model.gdn_value_heads
        keys, channels = heads * model.gdn_key_head_dim, self.channels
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
        inner = plain * (channels + values) + around + rule + kernels.input_of("out") * values
        normed = (kernels.input_of("qkvz") if kernels.frozen else plain + kernels.narrow_copy) * model.hidden
        return Activations({"input": normed / kernels.sp, "delta_net": inner / kernels.tp}, working / kernels.tp)
