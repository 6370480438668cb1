"""Attention that sees only a sliding window of positions, or has a learned sink in each head's softmax, or both."""

from collections.abc import Iterator
from dataclasses import dataclass

from harness.architecture.kernels import Kernels
from harness.architecture.model import ModelSpec
from harness.architecture.part import Activations, CacheTensor
from harness.architecture.parts.attention import Attention
from harness.architecture.weights import Rows, Weight


@dataclass(frozen=True)
class WindowedAttention(Attention):
    window: int  # the positions that a query sees, its own included; 0 for all of them

    def declare(self) -> Iterator[Weight]:
        yield from super().declare()
        if self.model.attention_sinks:
            yield Weight("core.sinks", (Rows(self.model.heads, "self_attn.sinks"),), split="rows")

    def features(self) -> Iterator[str]:
        yield from super().features()
        yield from ["sliding window"] * bool(self.window)
        yield from ["attention sinks"] * self.model.attention_sinks

    def visible(self, positions: int) -> int:
        """How many of so many positions the last one sees."""
        return min(self.window or positions, positions)

    def is_causal_attention(self, seq_len: int) -> bool:
        """Whether plain causal attention gives the same on a sequence of this length."""
        return self.visible(seq_len) == seq_len and not self.model.attention_sinks

    def other_multiply_adds(self, seq_len: int, causal: bool) -> int:
        """Under the causal mask a sequence's first queries see less than a window, as Megatron-Bridge counts."""
        if (window := self.visible(seq_len)) == seq_len:
            return super().other_multiply_adds(seq_len, causal)
        unseen = window * (window - 1) / (2 * seq_len) if causal else 0
        return round(2 * self.model.query_width * (window - unseen))

    def cache(self, positions: int) -> tuple[CacheTensor, ...]:
        return super().cache(self.visible(positions))

    def activations(self, kernels: Kernels) -> Activations:
        model, (tensors, working) = self.model, super().activations(kernels)
        if kernels.code not in ("eager", "compiled") or self.is_causal_attention(kernels.seq_len):
            return Activations(tensors, working)
        if not kernels.on_gpu:  # the plain kernel keeps its softmax in fp32, and a copy in the values' dtype
            scores = model.heads * kernels.seq_len
            return Activations(tensors | {"scores": scores * (4 + kernels.plain)}, working + 8 * scores)
        # FlexAttention keeps its output from before the sinks scale it, beside the projection's input.
        both = model.attention_sinks and kernels.input_of("out") == kernels.plain
        unscaled = kernels.plain * model.query_width * both
        return Activations(tensors | {"attention": tensors["attention"] + unscaled}, working)


def attention_with(model: ModelSpec, window: int) -> Attention:
    return WindowedAttention(model, window) if window or model.attention_sinks else Attention(model)
