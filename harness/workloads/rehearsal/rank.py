"""One rehearsed rank's work: build the real trainer or engine, and take just the steps that show its peak."""

import time
from collections.abc import Callable
from typing import Any

import torch

from harness.backends import make_engine, make_trainer
from harness.backends.checkpoints.checkpoints import stage_one_save
from harness.backends.trainer import Observation
from harness.config.megatron import megatron_settings
from harness.config.spec import Spec
from harness.data.engine_traffic import window_length
from harness.data.loader import PackLoader
from harness.estimate.finetuning import pack_readings
from harness.estimate.lengths import counted
from harness.measure.device import Device
from harness.measure.null_driver import launches, used_bytes
from harness.metrics.readings import Missing
from harness.models.weights import RandomWeights
from harness.workloads.inference import Serving
from harness.workloads.inputs import Inputs
from harness.workloads.rank import make_loader, sequences
from harness.workloads.rehearsal.casting import micro_batch_group, with_micro_batches

_GRAPH_WARMUP_STEPS = 3  # Megatron's default


def memory_readings(device: Device) -> dict[str, Any]:
    return device.peak_memory() | {"outside_allocator_bytes": used_bytes() - torch.cuda.memory_reserved(device.torch)}


def rehearse_training(
    spec: Spec, micro_batches: int, inputs: Inputs, device: Device, tell: Callable[[str], None]
) -> Observation:
    short, settings = with_micro_batches(spec, micro_batches), megatron_settings(spec)
    trainer = make_trainer(short, device, RandomWeights(spec.model, spec.seed))
    loader = make_loader(short, inputs, trainer.data_rank, device)

    def step(count: int = micro_batches) -> None:
        trainer.step(loader.next()[:count], spec.train.lr)

    # The first step makes the optimizer's state and compiles. Graphs are captured in the step after their warm-up.
    graphs = settings.get("cuda_graph_impl", "none") != "none"
    warmup = 1 + graphs * settings.get("cuda_graph_warmup_steps", _GRAPH_WARMUP_STEPS)
    for number in range(1, warmup + 2):
        tell(f"step {number} of {warmup + 1}")
        launched, host_s = _counted(step)
    if spec.recovers:
        tell("staging a checkpoint")
        stage_one_save(spec, trainer)
    memory = memory_readings(device)
    readings, method = trainer.observe(loader.next())

    if skipped := spec.micro_batches - micro_batches:  # each further group adds what the last one did
        group = micro_batch_group(spec)
        if settings.get("moe_paged_stash") and settings.get("cuda_graph_impl") != "full_iteration":
            # Outside a replay the stash allows one number of micro-batches only.
            launched = round(launched * spec.micro_batches / micro_batches)
        else:
            launched += (launched - _counted(lambda: step(micro_batches - group))[0]) * skipped // group
    gemms = readings["quantized_gemms"] * spec.micro_batches // micro_batches
    counts = {"quantized_gemms": gemms, "launches_per_step": launched}
    if isinstance(loader, PackLoader):
        counts |= pack_readings(spec, loader.source.packs.count())
    return memory | counts | {"host_s_per_step": host_s}, method


def rehearse_serving(spec: Spec, inputs: Inputs, device: Device, tell: Callable[[str], None]) -> Observation:
    """A step is one decode step with every slot in use."""
    traffic, prompts = inputs.traffic(spec), sequences(spec, inputs, window_length(spec.infer))
    spec = counted(spec, traffic.requests)
    engine = make_engine(spec, device, RandomWeights(spec.model, spec.seed))
    loop = Serving(spec, engine, prompts, Missing("no NVML"), lambda *_: None, traffic)
    tell("every shape of prefill and decode")
    loop.warm_up()
    launched, host_s = _counted(lambda: engine.decode(loop.most_rows))
    memory = memory_readings(device)
    readings, method = loop.inspect(None)
    counts = {"quantized_gemms": readings["quantized_gemms"], "launches_per_step": launched}
    return memory | counts | {"host_s_per_step": host_s}, method


def _counted(step: Callable[[], object]) -> tuple[int, float]:
    """Its launches, and the host's seconds."""
    before, started = launches(), time.perf_counter()
    step()
    return launches() - before, time.perf_counter() - started
