"""One rank of the system benchmark."""

import os

from harness.config.spec import Spec
from harness.launch.channel import Channel
from harness.measure.device import open_device
from harness.measure.nvml import open_gpu
from harness.measure.probes import Probes
from harness.metrics.readings import Missing
from harness.workloads.events import RatesMeasured, SystemFound
from harness.workloads.group import Group
from harness.workloads.inputs import Inputs
from harness.workloads.rank import _identity, describe_software


def enter(spec: Spec, inputs: Inputs, group: Group, channel: Channel, started: float) -> None:
    """Takes what every rank's entry point is given, though it reads no input and times no set-up."""
    run_bench_rank(spec, group, channel)


def run_bench_rank(spec: Spec, group: Group, channel: Channel) -> None:
    device = open_device(spec.device, int(os.environ["LOCAL_RANK"]))
    gpu = open_gpu(device.uuid) if device.uuid else Missing("a CPU run has no GPU to read")
    identity = _identity(group.rank, device, gpu)
    identity["host"] = os.environ.get("SLURMD_NODENAME", identity["host"])  # the name that --exclude takes
    group.connect(device)
    identities = group.gather(identity)
    if group.rank == 0:
        SystemFound(describe_software(gpu) | {"ranks": identities}).send(channel)
    rates = group.gather(Probes(device, group.rank, [rank["host"] for rank in identities]).measure())
    if group.rank == 0:
        RatesMeasured(rates).send(channel)
    group.close()
