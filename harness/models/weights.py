"""Starting values, made a range of rows at a time: a rank makes only its shard, whatever the number of ranks."""

import hashlib
import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from harness.architecture.whole import architecture_of
from harness.config.spec import ModelSpec
from harness.metrics.first_loss import INIT_STD as INIT_STD

_BLOCK_ELEMENTS = 2**22
_DECAY_RATES = (1, 16)  # a DeltaNet or Mamba head's exp(a_log) is drawn evenly from this range
_LOG_STEPS = (math.log(0.001), math.log(0.1))  # and the logarithm of a Mamba head's step from this one


class WeightSource(Protocol):
    def fill(self, name: str, rows: Tensor, first_row: int) -> None:
        """Write into `rows` the decoder's parameter of that name, from `first_row` on."""


def _step_biases(block: Tensor, rng: torch.Generator) -> Tensor:
    """What softplus turns into the steps that were drawn."""
    return block.uniform_(*_LOG_STEPS, generator=rng).exp().expm1().log()


class RandomWeights:
    """Megatron's initialisation. Each block of rows has a seed of its own."""

    def __init__(self, spec: ModelSpec, seed: int) -> None:
        self._seed = seed
        self._residual_std = INIT_STD / math.sqrt(sum(len(layer.parts) for layer in architecture_of(spec).layers))
        self._zero_centered = spec.zero_centered_norm

    def fill(self, name: str, rows: Tensor, first_row: int) -> None:
        if name.endswith(".a_log"):
            self._draw(
                name, rows[:, None], first_row, lambda block, rng: block.uniform_(*_DECAY_RATES, generator=rng).log()
            )
        elif name.endswith(".step_bias"):
            self._draw(name, rows[:, None], first_row, _step_biases)
        elif name.endswith(".conv.weight"):
            bound = rows.size(1) ** -0.5  # Megatron keeps torch's default
            self._draw(name, rows, first_row, lambda block, rng: block.uniform_(-bound, bound, generator=rng))
        elif name.endswith((".dt_bias", ".out_norm.weight")):
            rows.fill_(1)
        elif rows.dim() == 1:
            rows.fill_(0 if name.endswith(("bias", ".sinks")) or self._zero_centered else 1)
        else:
            std = self._residual_std if name.endswith(("out.weight", "down.weight")) else INIT_STD
            self._draw(name, rows, first_row, lambda block, rng: block.normal_(generator=rng) * std)

    def _draw(
        self, name: str, rows: Tensor, first_row: int, sample: Callable[[Tensor, torch.Generator], Tensor]
    ) -> None:
        block_rows = max(_BLOCK_ELEMENTS // max(rows.size(1), 4096), 1)
        generator = torch.Generator(rows.device)
        for start in range(first_row // block_rows * block_rows, first_row + len(rows), block_rows):
            digest = hashlib.sha256(f"{self._seed} {name} {start}".encode()).digest()
            generator.manual_seed(int.from_bytes(digest[:7]))
            block = sample(torch.empty(block_rows, rows.size(1), device=rows.device), generator)
            low, high = max(start, first_row), min(start + block_rows, first_row + len(rows))
            rows[low - first_row : high - first_row] = block[low - start : high - start]
