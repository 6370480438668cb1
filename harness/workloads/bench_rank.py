"""One rank of the system benchmark."""

import os

import torch

from harness.config.spec import Spec
from harness.launch.affinity import bind_near, pci_address_of
from harness.launch.channel import Channel
from harness.measure.device import Device
from harness.measure.probes import Probes
from harness.workloads.events import RatesMeasured, SystemFound
from harness.workloads.group import Group
from harness.workloads.inputs import Inputs
from harness.workloads.rank import _ask, _identity, describe_software, open_rank


def enter(spec: Spec, inputs: Inputs, group: Group, channel: Channel, started: float) -> None:
    """Takes what every rank's entry point is given, though it reads no input and times no set-up."""
    run_bench_rank(spec, group, channel)


def run_bench_rank(spec: Spec, group: Group, channel: Channel) -> None:
    device, gpu, rehearsed = open_rank(spec)
    identity = _identity(group.rank, device, gpu) | {"pcie_generation": _ask(gpu, "pcie_generation")}
    identity["host"] = os.environ.get("SLURMD_NODENAME", identity["host"])  # the name that --exclude takes
    group.connect(device)
    identities = group.gather(identity)
    if group.rank == 0:
        SystemFound(describe_software(gpu) | rehearsed | {"ranks": identities}).send(channel)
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
