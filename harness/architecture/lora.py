"""LoRA's adapters: which GEMMs get one, and the two weights of each.

A target is a GEMM's name within its part. A fused GEMM has one adapter, so `qkv` shares one A among q, k and v.
"""

from collections.abc import Collection, Iterator

from harness.architecture.model import ModelSpec
from harness.architecture.part import Layer, Part
from harness.architecture.weights import Rows, Weight
from harness.architecture.whole import architecture_of

DOWN, UP = "lora_a", "lora_b"  # the modules of an adapter, within the GEMM's own


def dense_gemms(part: Part) -> dict[str, Weight]:
    return {weight.name.removesuffix(".weight"): weight for weight in part.gemms if not weight.experts}


def possible_targets(model: ModelSpec) -> list[str]:
    return list(dict.fromkeys(name for part in architecture_of(model).parts for name in dense_gemms(part)))


def adapted_gemms(layer: Layer, targets: Collection[str]) -> dict[str, Weight]:
    """By the name of each one's module in a block."""
    gemms = ((slot, *gemm) for slot, part in layer.parts.items() for gemm in dense_gemms(part).items())
    return {f"{slot}.{name}": weight for slot, name, weight in gemms if name in targets}


def adapter_weights(layer: Layer, targets: Collection[str], rank: int) -> dict[str, Weight]:
    """By their names in a block. The wide side of each is split over ranks as its GEMM's is."""
    weights: list[Weight] = []
    for name, gemm in adapted_gemms(layer, targets).items():
        by_rows = gemm.split == "rows"
        weights += (
            Weight(f"{name}.{DOWN}.weight", (Rows(rank, None),), gemm.columns, None if by_rows else gemm.split),
            Weight(f"{name}.{UP}.weight", gemm.sections, rank, gemm.split if by_rows else None),
        )
    return {weight.name: weight for weight in weights}


def adapter_size(layer: Layer, targets: Collection[str], rank: int) -> int:
    return sum(weight.size for weight in adapter_weights(layer, targets, rank).values())


def named_blocks(model: ModelSpec) -> Iterator[tuple[str, Layer]]:
    """Every block, those of the MTP layers included, with its name in the torch decoder."""
    whole = architecture_of(model)
    yield from ((f"blocks.{index}", layer) for index, layer in enumerate(whole.layers))
    yield from ((f"mtp.{index}.block", whole.mtp_layer) for index in range(whole.mtp_copies))
