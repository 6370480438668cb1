"""One rank's work, from opening its device to sending the job's report."""

import dataclasses
import os
import platform
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from harness.backends import make_trainer
from harness.backends.stand_ins import install_stand_ins
from harness.config.megatron import hybridep_domain_ranks
from harness.config.spec import Spec
from harness.data.loader import Loader, PackLoader, step_rows
from harness.data.packs import FilePacks, PackSource, SyntheticPacks
from harness.data.sequences import FileSequences, Sequences, SyntheticSequences
from harness.estimate.finetuning import pack_readings
from harness.launch.channel import Sender
from harness.launch.racks import check_cliques
from harness.measure.device import Device, open_device
from harness.measure.equal_work import time_equal_work
from harness.measure.monitor import Telemetry
from harness.measure.null_driver import on_null_gpu
from harness.measure.nvml import NvmlGpu, open_gpu
from harness.measure.report import RankReport, Step
from harness.measure.system import tuning_environment
from harness.metrics.readings import Missing, Readings, split_missing
from harness.models.hf_weights import CheckpointWeights
from harness.models.weights import RandomWeights, WeightSource
from harness.workloads.events import Reported, StepTaken, SystemFound
from harness.workloads.group import Group
from harness.workloads.inputs import Inputs
from harness.workloads.pretrain import Pretraining
from harness.workloads.profiling import Profiling


def run_rank(spec: Spec, inputs: Inputs, group: Group, channel: Sender, started: float) -> None:
    device, gpu = join_job(spec, group, channel)
    profiling = Profiling(spec, inputs, group)

    def on_step(step: Step) -> None:
        if group.rank == 0:
            StepTaken(step).send(channel)

    with profiling.allocations() as end_recording:
        trainer = make_trainer(spec, device, starting_weights(spec, inputs))
        loader = make_loader(spec, inputs, trainer.data_rank, device)
        device.synchronize()
        setup_s = time.perf_counter() - started
        loop = Pretraining(spec, device, trainer, loader, gpu, on_step)
        signal.signal(signal.SIGTERM, lambda *_: loop.stop_requested.set())
        readings, telemetry, local_work_s = loop.measure(after_warmup=end_recording)
        if spec.gpus > 1 and not loop.ended_early:
            readings["equal_work_s"] = time_equal_work(spec, device)
        observed, method = loop.inspect(profiling.trace_path)
    if isinstance(loader, PackLoader) and (window := range(spec.train.warmup, len(loop.steps))):
        readings |= pack_readings(spec, loader.source.packs.count(step_rows(spec, window)))
    method["window_started_unix_s"] = loop.window_started_unix_s
    readings |= observed | profiling.readings() | {"setup_s": setup_s}
    send_report(group, channel, device, gpu, readings, telemetry, method, [s.time_s for s in loop.steps], local_work_s)


def open_rank(spec: Spec) -> tuple[Device, NvmlGpu | Missing, dict[str, Any]]:
    """The rank's device and its sensors. On the null GPU, also what was stood in for, to add to the system."""
    device = open_device(spec.device, int(os.environ["LOCAL_RANK"]))
    gpu = open_gpu(device.uuid) if device.uuid else Missing("a CPU run has no GPU to read")
    return device, gpu, {"stand_ins": install_stand_ins(spec)} if device.uuid and on_null_gpu() else {}


def join_job(spec: Spec, group: Group, channel: Sender) -> tuple[Device, NvmlGpu | Missing]:
    device, gpu, rehearsed = open_rank(spec)
    if group.rank == 0:
        SystemFound(describe_software(gpu) | rehearsed | {"ranks": [_identity(0, device, gpu)]}).send(channel)
    # Megatron makes thousands of groups, and a bound one would also serialize an interleaved pipeline's sends.
    group.connect(device, bind_device=spec.backend.name != "megatron")
    if domain_ranks := hybridep_domain_ranks(spec):
        check_cliques(group.gather(_identity(group.rank, device, gpu)), domain_ranks)
    torch.manual_seed(spec.seed + group.rank)
    return device, gpu


def send_report(
    group: Group,
    channel: Sender,
    device: Device,
    gpu: NvmlGpu | Missing,
    readings: Readings,
    telemetry: Telemetry,
    method: dict[str, Any],
    step_times_s: Sequence[float] = (),
    local_work_s: Sequence[float] = (),
) -> None:
    """Gathers every rank's measurements, sends them from rank 0 and closes the group."""
    times_s = list(step_times_s), list(local_work_s)
    report = RankReport(_identity(group.rank, device, gpu), *times_s, *split_missing(readings), telemetry.samples)
    reports = group.gather(dataclasses.asdict(report))
    if group.rank == 0:
        Reported([RankReport(**each) for each in reports], method).send(channel)
    group.close()


def make_loader(spec: Spec, inputs: Inputs, data_rank: int, device: Device) -> Loader | PackLoader:
    if spec.fine_tunes:
        return PackLoader(pack_source(spec, inputs), spec, data_rank, device.torch)
    return Loader(sequences(spec, inputs, spec.train.seq_len), spec, data_rank, device.torch)


def pack_source(spec: Spec, inputs: Inputs) -> PackSource:
    return FilePacks(spec, Path(inputs.examples_path)) if inputs.examples_path else SyntheticPacks(spec)


def sequences(spec: Spec, inputs: Inputs, length: int) -> Sequences:
    if inputs.tokens_path:
        return FileSequences(Path(inputs.tokens_path), length)
    return SyntheticSequences(spec.model.vocab, length, spec.seed)


def starting_weights(spec: Spec, inputs: Inputs) -> WeightSource:
    if spec.model.weights == "pretrained":
        return CheckpointWeights(spec.model, [Path(path) for path in inputs.weight_paths])
    return RandomWeights(spec.model, spec.seed)


def _ask(gpu: NvmlGpu | Missing, reading: str) -> Any:
    value = gpu if isinstance(gpu, Missing) else getattr(gpu, reading)()
    return None if isinstance(value, Missing) else value


def _identity(rank: int, device: Device, gpu: NvmlGpu | Missing) -> dict[str, Any]:
    return {
        "rank": rank,
        "host": platform.node(),
        "gpu": device.name if device.uuid else None,
        "uuid": device.uuid,
        **{name: _ask(gpu, name) for name in ("nvlink_clique", "power_limit_w", "default_power_limit_w")},
    }


def describe_software(gpu: NvmlGpu | Missing) -> dict[str, Any]:
    on_gpu = torch.cuda.is_initialized()
    return {
        "torch": torch.__version__,
        "driver": _ask(gpu, "driver_version"),
        "cuda": torch.version.cuda if on_gpu else None,
        "nccl": ".".join(map(str, torch.cuda.nccl.version()))
        if on_gpu and torch.distributed.is_nccl_available()
        else None,
        "cudnn": torch.backends.cudnn.version() if on_gpu else None,
        "cpu_threads": torch.get_num_threads(),
        "environment": tuning_environment(os.environ),
    }
