"""How a part declares a weight: its shape, its split over ranks, its precision and its place in a checkpoint."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from harness.architecture.model import ModelSpec


class Rows(NamedTuple):
    """One section of a fused weight, such as the keys of a QKV projection."""

    size: int
    source: str | None  # its Hugging Face tensor, within the layer; {} stands for an expert's index
    head: int = 1  # the rows that stay together on one rank


@dataclass(frozen=True)
class Weight:
    name: str  # of the parameter, within the part's torch module
    sections: tuple[Rows, ...]  # of one expert, where there are several
    columns: int | None = None  # a vector has none
    split: Literal["rows", "columns"] | None = None  # by tensor parallelism. Outputs split by columns are summed
    quantized: bool = False  # whether it is a GEMM that FP8 and FP4 take over
    absorbed: bool = False  # decoding multiplies by its parts head by head, so serving leaves it unquantized
    in_flops: bool = False  # whether model FLOPs count it. By convention they leave routers out
    sized_by: str = ""  # the settings behind the dimension that is split, for messages
    experts: int = 0  # routed ones, stacked by rows. Expert parallelism deals them out, and `parallel.etp` splits each
    active_experts: int = 0
    groups: int = 1  # sections with one source lie interleaved in it, in this many groups
    stacked_source: str | None = None  # the one tensor of all the experts, where a checkpoint has that

    @functools.cached_property
    def rows(self) -> int:
        return sum(section.size for section in self.sections)

    @property
    def shape(self) -> tuple[int, ...]:
        rows = self.rows * (self.experts or 1)
        return (rows,) if self.columns is None else (rows, self.columns)

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def size_of_one(self) -> int:
        """The values in one expert, or all of them where there are no experts."""
        return self.size // (self.experts or 1)

    @functools.cached_property
    def active(self) -> int:
        """The values that one token passes through."""
        return self.size_of_one * (self.active_experts or 1)

    def gemm_sides(self, ranks: int) -> tuple[float, float]:
        """The output and input features of one GEMM, on one of the ranks that split it."""
        columns = self.columns or 1
        return (self.rows / ranks, columns) if self.split == "rows" else (self.rows, columns / ranks)


def linear(name: str, *sections: Rows, columns: int, bias: bool = False, **traits: Any) -> Iterator[Weight]:
    """The weight of a linear layer, and its bias. It is a quantized GEMM that FLOPs count, unless `traits` say not."""
    traits = {"quantized": True, "in_flops": True} | traits
    weight = Weight(f"{name}.weight", _of_kind(sections, "weight"), columns, **traits)
    yield weight
    if bias:
        vector = dataclasses.replace(weight, name=f"{name}.bias", sections=_of_kind(sections, "bias"), columns=None)
        yield dataclasses.replace(vector, quantized=False, in_flops=False)


def norm(name: str, model: ModelSpec, source: str | None, width: int | None = None) -> Iterator[Weight]:
    for kind in ("weight", "bias") if model.norm == "layernorm" else ("weight",):
        yield Weight(f"{name}.{kind}", _of_kind([Rows(width or model.hidden, source)], kind))


def _of_kind(sections: tuple[Rows, ...] | list[Rows], kind: str) -> tuple[Rows, ...]:
    return tuple(rows._replace(source=rows.source and f"{rows.source}.{kind}") for rows in sections)
