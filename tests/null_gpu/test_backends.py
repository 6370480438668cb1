"""Every backend in every precision that it has on an H100 and a GB300, through the real libraries' own checks."""

import pytest

from tests.support.on_null_gpu import in_own_process
from tests.support.programs import harness_json

_HOPPER = ["bf16", "fp8cs", "fp8ds", "fp8block"]
PRECISIONS = {"h100": _HOPPER, "gb300": [*_HOPPER, "fp8mx", "nvfp4"]}
LAYERS, PASSES, EXPERTS = 2, 4, 8


def jobs(hardware, backend, precisions, more):
    common = f"hardware={hardware} backend={backend} train.compile=false model.head_dim=64 {more}"
    return {f"{common} model={m} precision={p}": (m, p) for m in ("tiny_moe", "tiny") for p in precisions}


@pytest.mark.parametrize("backend", ["torch", "te", "megatron"])
@pytest.mark.parametrize("hardware", PRECISIONS)
def test_training(hardware, backend):
    precisions = PRECISIONS[hardware] + ["fp8row", "fp32"] * (backend == "torch")
    asked = jobs(hardware, backend, precisions, f"train.micro_batch=4 train.global_batch={4 * PASSES}")
    for job, seen in in_own_process("rehearse_each", hardware, *asked).items():
        model, precision = asked[job]
        fewest = 0 if precision in ("bf16", "fp32") else 3 * 4 * LAYERS * PASSES
        most = fewest if model == "tiny" else fewest // 4 * (2 + 2 * EXPERTS)  # a grouped GEMM counts as one or as all
        assert fewest <= seen["quantized_gemms"] <= most, job
        assert seen["attention_kernel"] == ("efficient" if precision == "fp32" else "cudnn"), job
        assert seen["launches_per_step"] > 20 * LAYERS * PASSES, job


@pytest.mark.parametrize("backend", ["torch", "te"])
@pytest.mark.parametrize("hardware", PRECISIONS)
def test_a_decode_step_is_one_cuda_graph(hardware, backend):
    precisions = [precision for precision in PRECISIONS[hardware] if precision != "fp8ds"]
    asked = jobs(hardware, backend, precisions, "workload=inference infer.concurrency=2 infer.requests=2")
    launches = {
        asked[job]: seen["launches_per_step"] for job, seen in in_own_process("rehearse_each", hardware, *asked).items()
    }
    # A replay also sets the random generator's seed and offset.
    assert all(launches["tiny", precision] <= 3 for precision in precisions), launches
    assert (launches["tiny_moe", "bf16"] <= 3) == (backend == "torch")  # te reads its experts' counts on the host


def test_megatrons_fsdp_takes_the_default_fp32_gradients():
    result = harness_json("rehearse", "backend=megatron", "model=tiny", "gpus=2", "parallel.fsdp=true")
    assert result["metrics"]["launches_per_step"] > 0


def test_a_reduce_scatter_of_input_gradients_gets_a_ring_that_is_not_in_fp8():
    """The job is so small that the driver would really copy its chunks to the other rank's address."""
    job = "backend=megatron hardware=h100 model=tiny model.head_dim=64 precision=fp8cs gpus=2 parallel.tp=2"
    overlap = " ".join(f"megatron.tp_comm_overlap{name}=true" for name in ("", "_rs_dgrad", "_disable_fc1"))
    assert in_own_process("overlap_buffers", "h100", f"{job} {overlap}") == {"qkv": [True, False], "fc1": [False, True]}
