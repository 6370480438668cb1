"""Mamba-2: a selective state-space mixer, whose cache is a state of fixed size."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from harness.architecture.kernels import Kernels
from harness.architecture.part import Activations, CacheTensor, Part
from harness.architecture.weights import Rows, Weight, linear, norm

SIZES = ("mamba_heads", "mamba_head_dim", "mamba_state", "mamba_groups", "mamba_conv_kernel")
CHUNK = 128  # positions that the scan takes at once, as in Megatron


class Mamba(Part):
    divided: ClassVar = {"tp": ("mamba_heads", "mamba_groups")}

    @property
    def width(self) -> int:
        return self.model.mamba_heads * self.model.mamba_head_dim

    @property
    def convolved(self) -> tuple[int, int, int]:
        """The widths of x, B and C, which pass through the convolution."""
        shared = self.model.mamba_groups * self.model.mamba_state
        return self.width, shared, shared

    def declare(self) -> Iterator[Weight]:
        model, heads = self.model, self.model.mamba_heads
        yield from norm("norm", model, "input_layernorm")
        yield from linear(
            "zxbcdt",
            *(Rows(width, "mixer.in_proj") for width in (self.width, *self.convolved, heads)),
            columns=model.hidden,
            split="rows",
            sized_by="model.mamba_heads x (2 mamba_head_dim + 1) + 2 mamba_groups x mamba_state",
        )
        taps = (Rows(width, "mixer.conv1d") for width in self.convolved)
        yield from linear(
            "conv", *taps, columns=model.mamba_conv_kernel, bias=True, split="rows", quantized=False, in_flops=False
        )
        for name, source in (("step_bias", "dt_bias"), ("a_log", "A_log"), ("skip", "D")):
            yield Weight(name, (Rows(heads, f"mixer.{source}"),), split="rows")
        yield Weight("out_norm.weight", (Rows(self.width, "mixer.norm.weight"),), split="rows")
        yield from linear(
            "out",
            Rows(model.hidden, "mixer.out_proj"),
            columns=self.width,
            split="columns",
            sized_by="model.mamba_heads x mamba_head_dim",
        )

    def features(self) -> Iterator[str]:
        yield "Mamba-2"

    def problems(self) -> Iterator[str]:
        model = self.model
        if missing := [name for name in SIZES if not getattr(model, name)]:
            yield f"model.{missing[0]} must be above 0, as the model has Mamba-2 layers."
        elif model.mamba_heads % model.mamba_groups:
            yield f"model: mamba_heads={model.mamba_heads} must be a multiple of mamba_groups={model.mamba_groups}."

    def unquantized(self) -> Mapping[str, str]:
        return {
            "conv": "a convolution of single channels has no GEMM",
            "scan": "Mamba-2's state sums over the whole sequence",
        }

    def other_multiply_adds(self, seq_len: int, causal: bool) -> int:
        """The scan, as Megatron-Bridge counts it, but at the mixer's real width."""
        return 7 * self.width * self.model.mamba_state // 2

    def cache(self, positions: int) -> tuple[CacheTensor, ...]:
        model = self.model
        return (
            CacheTensor((model.mamba_heads, model.mamba_head_dim, model.mamba_state), "float32"),
            CacheTensor((model.mamba_conv_kernel - 1, sum(self.convolved)), "plain"),
        )

    @property
    def _projected(self) -> int:
        return self.weights["zxbcdt.weight"].rows

    @property
    def _states(self) -> int:
        """A token's share of the state that enters its chunk."""
        return self.width * self.model.mamba_state // CHUNK

    @property
    def prefill_width(self) -> int:
        return self._projected + sum(self.convolved) + 2 * self.width + 3 * self._states

    @property
    def elementwise_values(self) -> int:
        """The backward pass computes the convolution and the states again, and most passes over states are fp32."""
        return 8 * sum(self.convolved) + 22 * self.width + 26 * self._states

    @property
    def launches(self) -> Mapping[str, int]:
        return {"mamba": 75}

    def activations(self, kernels: Kernels) -> Activations:
        plain, width, channels, states = kernels.plain, self.width, sum(self.convolved), self._states
        if kernels.on_gpu and (kernels.megatron or plain == 2):  # fused kernels, which compute the states again
            scan: float = plain * width * (2 if kernels.megatron else 1)
            working = (8 + 2 * plain) * states + plain * (self._projected + 2 * channels)
        else:
            pairs = CHUNK * self.model.mamba_heads  # of a chunk's positions, in every head
            scan, working = 4 * (2 * channels + 3 * width + states + 2 * pairs), 4 * (2 * states + 2 * pairs)
        if kernels.on_gpu and kernels.megatron:  # its kernel takes in the convolution and the gate
            around = 0
        elif kernels.code == "compiled":
            around = plain * channels
        else:
            around = (8 + plain) * channels + 16 * width
        inner = plain * self._projected + around + scan + kernels.input_of("out") * width
        tensors = {"input": kernels.normed_input_of("zxbcdt") * self.model.hidden, "mamba": inner / kernels.tp}
        return Activations(tensors, working / kernels.tp)
