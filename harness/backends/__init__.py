"""Each backend turns a Spec into something that can take a training step, or serve requests."""

import contextlib
from collections.abc import Callable, Iterator

from harness.backends.decoder_trainer import Adapter, DecoderTrainer
from harness.backends.megatron import load_megatron
from harness.backends.serving.engine import Engine
from harness.backends.serving.torch_layers import TorchLayers
from harness.backends.torch_adapter import TorchAdapter
from harness.backends.trainer import Trainer
from harness.config.errors import InputError, first_line
from harness.config.needs import te_load_advice
from harness.config.spec import Spec
from harness.measure.device import Device
from harness.models.decoder import Decoder
from harness.models.lora import WithAdapters
from harness.models.weights import WeightSource


def make_trainer(spec: Spec, device: Device, source: WeightSource) -> Trainer:
    source = WithAdapters(source, spec) if spec.uses_lora else source
    if spec.backend.name == "megatron":
        with_te = load_megatron(on_gpu=device.torch.type == "cuda")
        from harness.backends.megatron.trainer import MegatronTrainer

        return MegatronTrainer(spec, device, source, with_te)
    return DecoderTrainer(spec, device, source, adapter_for(spec, device))


def adapter_for(spec: Spec, device: Device) -> Callable[[Decoder], Adapter]:
    if spec.backend.name == "torch":
        return lambda model: TorchAdapter(model, spec, device.torch)
    with _loading_te():
        from harness.backends.te.adapter import TeAdapter
    return lambda model: TeAdapter(model, spec)


def make_engine(spec: Spec, device: Device, source: WeightSource) -> Engine:
    if spec.backend.name == "torch":
        return Engine(spec, device, source, TorchLayers(spec))
    with _loading_te():
        from harness.backends.te.serving import TeLayers
    return Engine(spec, device, source, TeLayers(spec))


@contextlib.contextmanager
def _loading_te() -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, RuntimeError, AssertionError) as error:  # its loader raises each of these
        advice = te_load_advice(str(error)) or "Try backend=torch."
        raise InputError(f"Transformer Engine does not load: {first_line(error)}. {advice}") from None
