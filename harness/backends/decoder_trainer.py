"""Trains our decoder with data parallelism. An adapter decides what its layers run on."""

import contextlib
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from harness.backends.balancing import Balancer, load_expert_biases
from harness.backends.fused_wgrad import FusedWgrad
from harness.backends.proof import prove, recording_errors
from harness.backends.sharding import Whole, materialise
from harness.backends.trainer import Observation, Ranges
from harness.backends.transforms import compile_loss, separate_compile_cache
from harness.backends.update import ADAM_BETAS as ADAM_BETAS
from harness.backends.update import ADAM_EPS as ADAM_EPS
from harness.backends.update import Update
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.data.batch import Batch
from harness.measure.device import Device
from harness.models.decoder import Decoder
from harness.models.lora import add_adapters, without_wrapper
from harness.models.weights import WeightSource
from harness.precision.sharded_frozen import ShardedFrozenLinear


class Adapter(Protocol):
    """Changes a decoder on `meta` for a backend: its precision, recomputation and compilation."""

    layers: dict[str, Any]  # the quantized ones, by name
    products_per_pass: int  # how many quantized products they call for

    def plain_parameter(self, name: str) -> tuple[str, int]:
        """The plain decoder's parameter that holds this one's values, and the row at which they start."""

    def forward_context(self) -> contextlib.AbstractContextManager[Any]: ...

    def after_step(self) -> None: ...

    def watch(self, step: Callable[[], object]) -> tuple[int, dict[str, Any]]:
        """Take the step. Gives the number of quantized products that were seen, and which kernels ran."""

    def unquantized_output(self, layer: Any, *inputs: Any) -> Tensor: ...


@runtime_checkable
class UsesMasters(Protocol):
    """Optional, for an adapter that has `train.fused_wgrad` and `train.quantize_once`."""

    def attach(self, weights: Whole) -> None:
        """Called once the weights of a job on one rank exist, if a step has several passes."""

    def before_pass(self, first: bool) -> None:
        """What it sets up lasts until `after_step`."""


@runtime_checkable
class QuantizesFrozen(Protocol):
    """Optional, for an adapter that can quantize LoRA's frozen weights once."""

    def quantize_frozen(self) -> None:
        """Called once they have their values."""


class DecoderTrainer:
    def __init__(self, spec: Spec, device: Device, source: WeightSource, adapt: Callable[[Decoder], Adapter]) -> None:
        self.spec, self.device = spec, device
        with torch.device("meta"):
            self.model = Decoder(spec.model, balanced_routing=spec.train.routing == "balanced")
        self.adapter = adapt(self.model)
        if spec.uses_lora:
            add_adapters(self.model, spec)
        if spec.train.compile:
            separate_compile_cache(spec.train.attention)
            compile_loss(self.model, on_gpu=device.torch.type == "cuda")

        def fill(name: str, rows: Tensor, first_row: int) -> None:
            owner = name.rpartition(".")[0]
            if name.endswith(".codes") and isinstance(layer := self.model.get_submodule(owner), ShardedFrozenLinear):
                layer.fill(rows, first_row, lambda weight: fill(f"{owner}.weight", weight, 0))
                return
            plain_name, start = self.adapter.plain_parameter(without_wrapper(name))
            source.fill(plain_name, rows, start + first_row)

        self.weights = materialise(self.model, spec, device.torch, fill)
        self._fused_wgrad: FusedWgrad | None = None
        self._attached: UsesMasters | None = None
        if spec.quantizes_frozen_once and isinstance(self.adapter, QuantizesFrozen):
            self.adapter.quantize_frozen()
        if isinstance(self.weights, Whole) and not spec.uses_lora:
            self._fused_wgrad = FusedWgrad(self.model, self.weights, spec) if spec.fuses_wgrad else None
            if spec.micro_batches > 1 and isinstance(self.adapter, UsesMasters):
                self._attached = self.adapter
                self._attached.attach(self.weights)
        routers = load_expert_biases(self.model, device.torch, source.fill)
        self.balancer = Balancer(routers, spec.gpus) if routers and not spec.fine_tunes else None
        self._update = Update(self.weights, spec.train, device.torch)
        self.optimizer = self._update.optimizer

    @property
    def data_rank(self) -> int:
        return torch.distributed.get_rank() if self.spec.gpus > 1 else 0

    @property
    def local_work(self) -> nn.Module:
        return self.model.head

    def step(self, batch: Batch | Tensor, lr: float, ranges: Ranges = contextlib.nullcontext) -> tuple[Tensor, Tensor]:
        batch, losses = Batch.of(batch), []
        if self._fused_wgrad:
            self._fused_wgrad.before_step()
        with self.device.kernels(self.spec):
            for index, each in enumerate(batch):
                self.weights.before_pass(last=index == len(batch) - 1)
                with ranges("forward"), self.adapter.forward_context():
                    if self._attached:
                        self._attached.before_pass(first=index == 0)
                    tokens, targets = each.tokens.contiguous(), each.targets.contiguous()
                    loss, cross_entropy = self.model(tokens, targets, each.loss_mask, each.packing)
                with ranges("backward"):
                    loss.backward()
                losses.append(cross_entropy)
        with ranges("optimizer"):
            if self._fused_wgrad:
                self._fused_wgrad.before_update()
            norm = self._update(lr, passes=len(batch))
            self.adapter.after_step()
            if self.balancer:
                self.balancer.after_step()
        return torch.stack(losses).mean(), norm

    def observe(self, batch: Batch | Tensor) -> Observation:
        counted, kernels = self.adapter.watch(lambda: self.step(batch, lr=0.0))
        if self.spec.train.attention not in ("auto", kernels["attention_kernel"]):
            raise InputError(f"train.attention={self.spec.train.attention}, but {kernels['attention_kernel']} ran.")
        readings, method = prove(self.spec, counted, expected=self.adapter.products_per_pass * len(batch))
        if self.spec.precision.report_error:
            with recording_errors(self.adapter.layers, self.adapter.unquantized_output) as errors_db:
                self.step(batch[:1], lr=0.0)
            readings["quantization_snr_db"] = errors_db
        once = self.spec.quantizes_once or self.spec.quantizes_frozen_once
        fusions = {"fused_wgrad": self.spec.fuses_wgrad, "quantize_once": once}
        return readings, method | kernels | fusions
