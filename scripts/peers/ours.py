"""The harness's own trainer and engine."""

import dataclasses

import torch

from harness.backends import make_engine, make_trainer
from harness.config.spec import Spec
from harness.estimate.parameters import total_parameters
from harness.measure.device import Device
from harness.models.weights import RandomWeights
from peers.sides import Work, batches


def training(spec: Spec, device: Device, variant: str) -> Work:
    trainer = make_trainer(_as(variant, spec), device, RandomWeights(spec.model, spec.seed))
    next_batch = batches(spec, device)
    return Work(lambda: trainer.step(next_batch(), spec.train.lr), total_parameters(spec.model))


def decoding(spec: Spec, device: Device, variant: str) -> Work:
    engine, infer = make_engine(_as(variant, spec), device, RandomWeights(spec.model, spec.seed)), spec.infer
    torch.manual_seed(0)
    prompts, rows = torch.randint(spec.model.vocab, (infer.concurrency, infer.input_len)), infer.concurrency

    def generate() -> None:
        engine.prefill(prompts, list(range(rows)), [infer.output_len] * rows)
        for _ in range(infer.output_len - 1):
            engine.decode(rows).to("cpu", non_blocking=True)

    return Work(generate, total_parameters(spec.model))


def decode_step(spec: Spec, device: Device, variant: str) -> Work:
    """Without a CUDA graph, whose replay would count as one launch."""
    spec = dataclasses.replace(_as(variant, spec), infer=dataclasses.replace(spec.infer, cuda_graph=False))
    engine = make_engine(spec, device, RandomWeights(spec.model, spec.seed))
    return Work(lambda: engine.decode(spec.infer.concurrency), total_parameters(spec.model))


def _as(variant: str, spec: Spec) -> Spec:
    return dataclasses.replace(spec, train=dataclasses.replace(spec.train, compile="compiled" in variant))
