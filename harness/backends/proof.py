"""The proof that a low precision ran: GEMMs counted in a real step, set against the layers that should have them."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from harness.architecture.whole import architecture_of
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.estimate.finetuning import flops_per_weight, weight_flops_per_token
from harness.estimate.flops import flops_per_token
from harness.estimate.lengths import slot_positions
from harness.metrics.readings import Readings

PRODUCTS_PER_LINEAR = 3
NARROW_LINEARS = ("attention.ba", "feed_forward.shared.gate")  # a released name; `quantized_linears` decides


def products_per_linear(spec: Spec) -> int:
    """A frozen weight needs no GEMM for its gradient."""
    return PRODUCTS_PER_LINEAR - spec.uses_lora


def quantized_modules(spec: Spec) -> list[str]:
    """The plain decoder's blocks and MTP layers whose linear layers are quantized."""
    copies = min(_quantized_mtp_layers(spec), architecture_of(spec.model).mtp_copies)
    return [f"blocks.{n}" for n in spec.quantized_layers] + [f"mtp.{n}" for n in range(copies)]


def passes_through(spec: Spec, name: str) -> int:
    """How often a forward pass calls the decoder's module of that name."""
    return spec.model.mtp_layers // architecture_of(spec.model).mtp_copies if name.startswith("mtp.") else 1


def _quantized_mtp_layers(spec: Spec) -> int:
    """They come after the last block, and take its precision. Megatron's hybrid model has a switch for them instead."""
    if spec.backend.name == "megatron" and spec.model.layer_pattern:
        return spec.model.mtp_layers if spec.quantized_layers and not spec.megatron.get("keep_mtp_in_bf16") else 0
    return spec.model.mtp_layers if spec.model.layers - 1 in spec.quantized_layers else 0


def quantized_linears(spec: Spec) -> set[str]:
    """The names of the plain decoder's modules whose GEMMs are quantized."""
    inside = set(quantized_modules(spec))
    weights = architecture_of(spec.model).weights().items()
    gemms = (name.removesuffix(".weight") for name, weight in weights if weight.quantized)
    return {name for name in gemms if ".".join(name.split(".")[:2]) in inside} - absorbed_linears(spec)


def absorbed_linears(spec: Spec) -> set[str]:
    """The names of the modules whose plain weights a decode step reads, if the job serves."""
    weights = architecture_of(spec.model).weights().items()
    return {name.removesuffix(".weight") for name, weight in weights if weight.absorbed and spec.serves}


def _quantized_weights(spec: Spec) -> int:
    """How many quantized weights a token meets, of those that model FLOPs count."""
    weights = architecture_of(spec.model).weights()
    counted = (name for name in quantized_linears(spec) if not (spec.model.layer_pattern and "projection" in name))
    return sum(weights[f"{name}.weight"].active * passes_through(spec, name) for name in counted)


def whole_flops(spec: Spec, seq_len: int) -> int:
    """What a token's quantized FLOPs are a share of. Attention in packs depends on the data, so the summary adds it."""
    return weight_flops_per_token(spec) if spec.fine_tunes else flops_per_token(spec.model, seq_len)


def prove(spec: Spec, counted: int, expected: int) -> tuple[Readings, dict[str, Any]]:
    """`counted` quantized products were seen in one step on this rank, where the layers call for `expected`."""
    name, model, seq_len = spec.precision.name, spec.model, spec.train.seq_len
    if spec.serves:
        model, seq_len = dataclasses.replace(model, mtp_layers=0), slot_positions(spec)
        spec = dataclasses.replace(spec, model=model)
    if spec.precision.quantized and (counted == 0 or counted < expected):
        raise InputError(f"precision={name} calls for {expected} quantized GEMMs a step, but {counted} were seen.")
    if counted and not spec.precision.quantized:
        raise InputError(f"precision={name} was asked for, but {counted} quantized GEMMs ran.")
    share = flops_per_weight(spec) * _quantized_weights(spec) / whole_flops(spec, seq_len)
    method = {"unquantized": _left_out(spec)} if spec.precision.quantized else {}
    return {"quantized_gemms": counted, "quantized_flops_share": share}, method


def _left_out(spec: Spec) -> dict[str, str]:
    layers = spec.quantized_layers
    left_out = {f"blocks.{index}": "precision.first_layers_bf16" for index in range(layers.start)}
    left_out |= {f"blocks.{index}": "precision.last_layers_bf16" for index in range(layers.stop, spec.model.layers)}
    for layer in architecture_of(spec.model).kinds:
        for slot, part in layer.parts.items():
            left_out |= {f"blocks.*.{slot}.{name}": why for name, why in part.unquantized().items()}
    for name in absorbed_linears(spec):
        left_out[f"blocks.*.{name.split('.', 2)[2]}"] = "decoding absorbs it into each head's query and output"
    if spec.model.mtp_layers > _quantized_mtp_layers(spec):
        left_out["mtp"] = "precision.last_layers_bf16"
    if spec.uses_lora:
        left_out["blocks.*.lora_*"] = "adapters stay in bf16"
    return left_out | {"head": "the output projection stays in bf16, as in Megatron's recipes"}


@contextlib.contextmanager
def recording_errors(
    layers: Mapping[str, nn.Module], unquantized: Callable[..., Tensor]
) -> Iterator[dict[str, float | None]]:
    """Each layer's output against its unquantized output on the same input, as signal over noise in dB."""
    errors_db: dict[str, float | None] = {}

    def recorder(name: str) -> Callable[[nn.Module, tuple[Any, ...], Tensor], None]:
        @torch.no_grad()
        def record(layer: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> None:
            if name not in errors_db:
                exact = unquantized(layer, *inputs).float()
                decibels = (20 * (exact.norm() / (output.float() - exact).norm()).log10()).item()
                errors_db[name] = decibels if math.isfinite(decibels) else None

        return record

    handles = [layer.register_forward_hook(recorder(name)) for name, layer in layers.items()]
    try:
        with torch.compiler.set_stance("force_eager"):
            yield errors_db
    finally:
        for handle in handles:
            handle.remove()
