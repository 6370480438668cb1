"""Builds one rank's part of the model a block at a time, so that the unquantized whole never has to fit."""

import dataclasses
from collections.abc import Callable

import torch
from torch import nn

from harness.backends.balancing import load_expert_biases
from harness.backends.serving.cpu_layers import for_cpu
from harness.backends.serving.tensor_parallel import TensorParallel
from harness.config.inference import rank_model
from harness.config.spec import Spec
from harness.models.decoder import Decoder
from harness.models.weights import WeightSource

Convert = Callable[[int, nn.Module], None]


@torch.no_grad()
def load_model(
    spec: Spec, device: torch.device, source: WeightSource, ranks: TensorParallel, convert: Convert
) -> Decoder:
    """Its head gives the logits of this rank's part of the vocabulary. `convert` gets each block with its values."""
    dtype, vocabulary = getattr(torch, spec.precision.dtype), ranks.vocabulary(spec.model)
    with torch.device("meta"):
        whole = Decoder(dataclasses.replace(spec.model, mtp_layers=0))
        model = Decoder(rank_model(spec.model, ranks.size), spec.train.routing == "balanced")

    def read(name: str, rows: range | None = None) -> torch.Tensor:
        first, *rest = whole.get_parameter(name).shape
        values = torch.empty(len(rows) if rows else first, *rest, dtype=dtype, device=device)
        source.fill(name, values, rows.start if rows else 0)
        return values

    def keep(name: str, values: torch.Tensor) -> None:
        module, _, kind = name.rpartition(".")
        setattr(model.get_submodule(module), kind, nn.Parameter(values, requires_grad=False))

    for name in [name for name, _ in whole.named_parameters() if not name.startswith(("blocks.", "head."))]:
        keep(name, read(name))
    tied = model.embedding.weight[vocabulary.start : vocabulary.stop]
    model.set_submodule("head", nn.Linear(spec.model.hidden, len(vocabulary), bias=False, device="meta"))
    keep("head.weight", tied if spec.model.tied_embeddings else read("head.weight", vocabulary))
    if spec.cpu_kernels and not spec.model.tied_embeddings:
        model.set_submodule("head", for_cpu(model.head))
    for index, block in enumerate(model.blocks):
        for name, _ in whole.blocks[index].named_parameters():
            values = read(f"blocks.{index}.{name}")
            if ranks.size > 1:
                values = ranks.part_of(name, values, spec.model, index).clone(memory_format=torch.contiguous_format)
            keep(f"blocks.{index}.{name}", values)
        convert(index, block)
    load_expert_biases(model, device, source.fill)
    return model.eval()
