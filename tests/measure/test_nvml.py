"""The real nvidia-ml-py binding, against tests/support/nvml_stand_in.c."""

import ctypes
import dataclasses
import time

import pytest

from harness.launch.ranks import Ending
from harness.measure.device import Device
from harness.measure.monitor import GpuMonitor
from harness.measure.nvml import NvmlGpu, open_gpu
from harness.metrics.readings import Missing
from harness.results.record import Result
from harness.workloads import rank
from harness.workloads.events import decode
from harness.workloads.inputs import Inputs
from harness.workloads.outcomes.training import TrainingOutcome
from tests.support.specs import spec

IDLE, TROUBLED, BUSY, NO_COUNTER, MODULE_ONLY, SLICE, SLICED_CARD, BRIEFLY_HOT, GRACE = CASES = range(9)


def uuid(case):
    return f"00000000-0000-0000-0000-{case:012}"


@pytest.fixture(scope="module")
def readings(driver_folder):
    ctypes.CDLL(driver_folder / "libnvidia-ml.so.1")  # the binding then finds it by name
    monitors = [GpuMonitor(open_gpu(uuid(case))) for case in CASES]
    for monitor in monitors:
        monitor.start()
    time.sleep(1.5)
    return [monitor.stop().readings for monitor in monitors]


def test_each_gpu_is_found_by_its_uuid(readings):  # optimum-benchmark 47
    assert [readings[case]["power_w"] for case in (IDLE, BUSY)] == pytest.approx([70, 600], rel=0.05)
    assert open_gpu(f"GPU-{uuid(BUSY)}").instant_power_w() == 600
    assert open_gpu(uuid(99)) == Missing("NVML: Not Found")


def test_every_reading_of_a_healthy_gpu(readings):
    expected = {
        "energy_method": "counter", "power_peak_w": 600, "nvml_memory_bytes": 40 << 30, "temperature_peak_c": 61,
        "sm_clock_mhz": 1755, "memory_clock_mhz": 2619, "throttle_reasons": ["power_cap"], "other_processes": 0,
    }  # fmt: skip
    assert {name: readings[BUSY][name] for name in expected} == expected
    assert open_gpu(uuid(BUSY)).nvlink_clique() == "abababab-abab-abab-abab-abababababab.7"
    assert open_gpu(uuid(BUSY)).pcie_generation() == 5


def test_without_a_counter_power_is_sampled(readings):
    assert (readings[NO_COUNTER]["energy_method"], readings[NO_COUNTER]["power_w"]) == ("sampled", pytest.approx(600))


@pytest.mark.parametrize("case", [MODULE_ONLY, SLICE, SLICED_CARD])
def test_power_that_is_not_this_gpus_own_is_missing_and_never_zero(readings, case):
    assert all(isinstance(readings[case][name], Missing) for name in ("power_w", "energy_j", "power_peak_w"))


def test_module_power_is_kept_apart(readings):
    assert [readings[GRACE][name] for name in ("power_w", "module_power_w")] == pytest.approx([600, 1500])
    assert readings[MODULE_ONLY]["module_power_w"] == 600
    assert readings[MODULE_ONLY]["nvml_memory_bytes"] == Missing("NVML: Not Supported")


@pytest.mark.parametrize(
    ("driver", "first"), [("570.172.08", 269), ("575.57.08", 251), ("580.65.06", 251), ("580.82.07", 269)]
)
def test_the_slowdown_counters_are_asked_for_by_the_drivers_numbers(monkeypatch, driver, first):
    monkeypatch.setattr("pynvml.nvmlSystemGetDriverVersion", lambda: driver)
    monkeypatch.setattr(NvmlGpu, "_field", lambda _, field, scope: field)
    wanted = {"software_thermal": first, "hardware_thermal": first + 1, "power_brake": first + 2}
    assert NvmlGpu(None, partitioned=False).throttled_ns() == wanted


def test_throttling_between_samples_is_caught(readings):
    assert readings[BRIEFLY_HOT]["throttle_reasons"] == ["hardware_thermal", "power_cap"]


def test_a_whole_run_on_a_troubled_gpu(readings, monkeypatch):  # Zeus 181
    class SlowDevice(Device):
        def kernels(self, spec):
            time.sleep(0.3)  # the window must be long enough for NVML
            return super().kernels(spec)

    class ToOutcome:
        def send(self, kind, **fields):
            outcome.take(decode({"kind": kind, **fields}))

    device, job = SlowDevice(), spec("train.steps=7 train.warmup=2 train.seq_len=16")
    device.uuid, outcome, result = uuid(TROUBLED), TrainingOutcome(job), Result.begin(job.to_dict())
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(rank, "open_device", lambda *_: device)
    monkeypatch.setattr(rank.signal, "signal", lambda *_: None)
    rank.run_rank(job, Inputs(), rank.Group(print), ToOutcome(), time.perf_counter())
    outcome.complete(result, Ending())

    metrics = result.metrics
    assert {"throttled", "shared_gpu", "energy_mismatch", "power_limited"} <= set(result.flags)
    assert (metrics["energy_method"], metrics["power_w"]) == ("counter", pytest.approx(344, rel=0.05))
    assert metrics["energy_j"] == pytest.approx(344 * metrics["window_s"], rel=0.1)
    assert metrics["tokens_per_joule"] == 5 * job.tokens_per_step / metrics["energy_j"]
    assert result.system["driver"] == "580.1"
    assert dataclasses.asdict(outcome.ranks[0])["telemetry"][0]["power_w"] == 600
