"""One rank of the system benchmark."""

import os

import torch

from harness.config.spec import Spec
from harness.launch.affinity import bind_near, pci_address_of
from harness.launch.channel import Channel
from harness.measure.device import Device, open_device
from harness.measure.nvml import open_gpu
from harness.measure.probes import Probes
from harness.metrics.readings import Missing
from harness.workloads.events import RatesMeasured, SystemFound
from harness.workloads.group import Group
from harness.workloads.inputs import Inputs
from harness.workloads.rank import _ask, _identity, describe_software


def enter(spec: Spec, inputs: Inputs, group: Group, channel: Channel, started: float) -> None:
    """Takes what every rank's entry point is given, though it reads no input and times no set-up."""
    run_bench_rank(spec, group, channel)


def run_bench_rank(spec: Spec, group: Group, channel: Channel) -> None:
    device = open_device(spec.device, int(os.environ["LOCAL_RANK"]))
    gpu = open_gpu(device.uuid) if device.uuid else Missing("a CPU run has no GPU to read")
    identity = _identity(group.rank, device, gpu) | {"pcie_generation": _ask(gpu, "pcie_generation")}
    identity["host"] = os.environ.get("SLURMD_NODENAME", identity["host"])  # the name that --exclude takes
    group.connect(device)
    identities = group.gather(identity)
    if group.rank == 0:
        SystemFound(describe_software(gpu) | {"ranks": identities}).send(channel)
    probes = Probes(device, group.rank, [rank["host"] for rank in identities])
    own = probes.measure()
    own["host_memory_near"] = _move_near(device)  # it cannot be undone, so the host copies come last
    rates = group.gather(own | probes.host_copies())
    if group.rank == 0:
        RatesMeasured(rates).send(channel)
    group.close()


def _move_near(device: Device) -> bool:
    """A copy from the other socket's memory would measure the link between the sockets."""
    if device.torch.type != "cuda":
        return False
    return bind_near(pci_address_of(torch.cuda.get_device_properties(device.torch))).startswith("bound")
