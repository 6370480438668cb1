import contextlib
import gc

import pytest
import torch

from harness.measure.device import Device
from harness.measure.window import measured_window
from harness.metrics.readings import Missing
from tests.support.specs import spec

NO_GPU = Missing("no GPU")


@pytest.mark.parametrize(
    ("overrides", "collects"),
    [
        ("backend=megatron train.warmup=5 train.steps=105", False),
        ("backend=megatron train.warmup=5 train.steps=106", True),
        ("backend=megatron workload=goodput", True),
        ("backend=torch", True),
    ],
)
def test_the_collector_pauses_in_a_short_megatron_window_and_resumes_after_an_error(overrides, collects):
    with contextlib.suppress(ZeroDivisionError), measured_window(spec(overrides), Device(), NO_GPU):
        inside = gc.isenabled()
        raise ZeroDivisionError
    assert (inside, gc.isenabled()) == (collects, True)


@pytest.mark.parametrize(("place", "named"), [("cpu", None), ("cuda:3", [3])])
def test_the_barrier_names_the_ranks_gpu(monkeypatch, place, named):
    barriers, device = [], Device()
    device.torch = torch.device(place)
    monkeypatch.setattr("torch.distributed.barrier", lambda device_ids: barriers.append(device_ids))
    with measured_window(spec("gpus=2"), device, NO_GPU):
        assert barriers == [named]
