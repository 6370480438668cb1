"""The parts that only some families have, on the kernels that a GPU would choose for them."""

import pytest

from tests.support.on_null_gpu import in_own_process
from tests.support.programs import harness_json

COMMON = "hardware=h100 train.compile=false"
OSS = "model=tiny_oss model.head_dim=64"
LORA = "model=tiny finetune.method=lora precision=fp8cs"
DECODE = "workload=inference infer.concurrency=2 infer.requests=2"

TRAINING = {  # Nemotron comes first, since a process takes the stand-ins of its first job
    "torch": {
        "model=tiny_nemotron": {"mamba_kernel": "mamba_ssm"},
        "model=tiny_deepseek": {"attention_kernel": "cudnn"},
        "model=tiny_deepseek workload=finetune": {"attention_kernel": "flash"},
        LORA: {"attention_kernel": "flash", "quantize_once": True},
    },
    "te": {OSS: {"attention_kernel": "cudnn"}, LORA: {"attention_kernel": "cudnn", "quantize_once": True}},
    "megatron": {
        "model=tiny_nemotron": {"mamba_kernel": "mamba_ssm"},
        "model=tiny_deepseek": {"attention_kernel": "cudnn"},
        OSS: {"attention_kernel": "cudnn"},
    },
}


@pytest.mark.parametrize("backend", TRAINING)
def test_training_takes_the_fused_kernels(backend):
    asked = {f"{COMMON} backend={backend} {model}": kernels for model, kernels in TRAINING[backend].items()}
    seen = in_own_process("rehearse_each", "h100", *asked)
    assert {job: {name: seen[job].get(name) for name in kernels} for job, kernels in asked.items()} == asked


def test_latent_attention_decodes_in_one_cuda_graph():
    (seen,) = in_own_process("rehearse_each", "h100", f"{COMMON} model=tiny_deepseek {DECODE}").values()
    assert seen["launches_per_step"] <= 3


def test_chunks_attend_to_every_kind_of_cache_on_the_fused_kernel():
    chunks = f"{COMMON} {DECODE} infer.prefill_chunk=48 infer.kv_cache=fp8"
    models = (f"{OSS} backend=te", "model=tiny_deepseek", "model=tiny_next")
    seen = in_own_process("rehearse_each", "h100", *(f"{chunks} {model}" for model in models))
    assert [job["attention_kernel"] for job in seen.values()] == ["packed"] * 3


def test_a_window_with_sinks_decodes_on_transformer_engine():
    (seen,) = in_own_process("rehearse_each", "h100", f"{COMMON} backend=te {OSS} {DECODE}").values()
    assert seen["launches_per_step"] > 0


@pytest.mark.parametrize("workload", ["", DECODE])
def test_a_window_with_sinks_runs_on_flex_attention(workload):
    # FlexAttention needs the compiler, which `rehearse_each` turns off.
    result = harness_json("rehearse", *f"{COMMON} {OSS} {workload}".split())
    assert result["method"]["attention_kernel"] == "flex"
