"""Times the same GEMMs on every rank. They wait for no other rank, so they show a slow one in any layout."""

import itertools

import torch

from harness.config.spec import Spec
from harness.measure.device import Device, is_out_of_memory
from harness.measure.window import start_together

_ROUNDS = 5
# The side of the matrices, their format and the GEMMs of a round. A round outlasts a time slice of a shared device.
_WORK = {"cuda": (4096, torch.bfloat16, 256), "cpu": (512, torch.float32, 12)}


def time_equal_work(spec: Spec, device: Device) -> list[float]:
    """Gives each round's seconds, or none without room. Call it as the window closes, while the GPU is still hot."""
    side, dtype, gemms = _WORK[spec.device]
    try:
        a, b, product = torch.randn(3, side, side, dtype=dtype, device=device.torch)
        torch.mm(a, b.T, out=product)  # the first call loads the kernel
    except RuntimeError as error:
        if is_out_of_memory(error):  # a job that just fits must not fail for a check
            return []
        raise
    finally:
        start_together(spec, device)
    marks = [device.mark()]
    for _ in range(_ROUNDS):
        for _ in range(gemms):
            torch.mm(a, b.T, out=product)
        marks.append(device.mark())
    marks[-1].synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in itertools.pairwise(marks)]
