import json

import pytest

from harness.config.catalog import Catalog
from harness.config.compose import compose_jobs, compose_spec
from harness.config.megatron import derived_environment, megatron_settings, settings_for_version
from harness.config.pipeline import stages
from harness.estimate.memory import refuse_if_state_cannot_fit
from harness.measure.audit import audit_config
from tests.support.specs import refusal, spec

LARGE = "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx"
NEXT = "recipe=qwen3_next_80b_a3b_pretrain_64gpu_gb300_bf16"


def rerun(stored, *overrides):
    (job,) = compose_jobs(overrides, here=False, base=json.loads(json.dumps(stored.to_dict())))
    return job.spec or job.refusal


def layers_per_stage(job):
    return [stage.count("t") for stage in stages(job.model, job.parallel)]


@pytest.mark.slow
@pytest.mark.parametrize("name", Catalog().options("recipe"))
def test_every_recipe_is_what_its_name_says_fits_and_shrinks(name):
    job = compose_spec([f"recipe={name}"])
    spelt = name.replace("a3mega", "h100").replace("fp8sc", "fp8block")
    assert f"_{job.gpus}gpu_{job.hardware.name}_{job.precision.name}" in spelt
    assert job.model.proxy == (name.endswith("_proxy") or name.startswith("gpt_oss_20b"))  # MLPerf's vocabulary
    refuse_if_state_cannot_fit(job)
    newer = name.startswith(("nemotron_3_ultra", "nemotron_3_5_lightning_pretrain_16gpu_h100_bf16"))
    settings_for_version(megatron_settings(job), "0.19.0" if newer else "0.18.0")
    for target in (["gpus=2"], ["gpus=4", "hardware=gb300"]):
        assert compose_spec([f"recipe={name}", "smoke=true", *target]).model.name.startswith("tiny")


def test_a_base_is_not_a_recipe():
    assert "unknown recipe" in refusal("recipe=base/bridge")


def test_the_largest_qwen3_recipe():
    job = spec(LARGE)
    assert (job.tokens_per_step, job.micro_batches, layers_per_stage(job)) == (33_554_432, 64, [1, *[2] * 46, 1])
    settings = megatron_settings(job)
    assert (settings["fp8"], settings["fp8_recipe"], settings["cuda_graph_impl"]) == ("e4m3", "mxfp8", "full_iteration")
    assert "cuda_graph_modules" not in settings and "tp_comm_overlap" not in settings
    on = "fp8_dot_product_attention fp8_param reuse_grad_buf_for_mxfp8_param_ag delay_wgrad_compute moe_paged_stash"
    assert all(settings[name] is True for name in on.split())
    assert derived_environment(job) == {
        "NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN": "32",
        "NVLINK_DOMAIN_SIZE": "72",
        "USE_MNNVL": "1",
        "NCCL_GRAPH_REGISTER": "0",
        "TORCH_NCCL_AVOID_RECORD_STREAMS": "0",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True,graph_capture_record_stream_reuse:True",
    }


@pytest.mark.parametrize(
    ("recipe", "dtype", "loss"),
    [
        (LARGE, None, "aux_loss"),
        ("recipe=qwen3_30b_a3b_pretrain_16gpu_h100_fp8cs", None, "aux_loss"),
        (NEXT, "fp32", "global_aux_loss"),
        ("recipe=qwen3_next_80b_a3b_pretrain_128gpu_h100_fp8cs", "fp32", "global_aux_loss"),
    ],
)
def test_the_router_is_megatron_bridges(recipe, dtype, loss):
    settings = megatron_settings(spec(recipe))
    assert [settings[f"moe_router_{name}"] for name in ("fusion", "dtype", "load_balancing_type")] == [
        True,
        dtype,
        loss,
    ]


def test_without_a_recipe_the_router_is_our_decoders():
    assert megatron_settings(spec("backend=megatron model=tiny_moe"))["moe_router_dtype"] == "fp32"


def test_gradients_are_reduced_as_megatron_bridge_does():
    settings = megatron_settings(spec(LARGE))
    assert (settings["bucket_size"], settings["average_in_collective"]) == (128 * 1024 * 1024, True)
    for summed in ("recipe=llama3_70b_pretrain_64gpu_gb300_fp8cs", f"{LARGE} megatron.nccl_ub=true"):
        assert "average_in_collective" not in megatron_settings(spec(summed))


def test_hybridep_is_tuned_for_the_whole_step_graph_alone():
    names = ("high_priority_a2a_comm_stream", "moe_hybridep_num_sms_preprocessing")
    assert [megatron_settings(spec(LARGE))[name] for name in names] == [True, 32]
    assert not megatron_settings(spec(NEXT)).keys() & names


def test_googles_resiliency_run():
    job = spec("recipe=llama31_70b_goodput_128gpu_a3mega_bf16")
    assert job.recovers and (job.train.steps, job.checkpoint.every, job.data_ranks) == (500, 25, 4)
    assert (job.heartbeat.timeout_s, job.heartbeat.startup_timeout_s, job.recovery.max_restarts) == (600, 600, 20)


def test_the_qwen3_next_layout():
    assert layers_per_stage(spec(NEXT)) == [4, 7, 7, 7, 7, 7, 8, 1]


def test_an_override_on_a_rerun_leaves_nothing_stale():
    job = rerun(spec(LARGE), "precision=bf16", "parallel.ep=16", "parallel.tp=2", "env.USE_MNNVL=0")
    settings, variables = megatron_settings(job), derived_environment(job)
    assert not [name for name in settings if "fp8" in name]
    assert settings["tp_comm_overlap"] is settings["use_precision_aware_optimizer"] is True
    assert variables["NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN"] == "16" and "USE_MNNVL" not in variables


def test_gpus_resizes_a_recipe_and_keeps_the_batch_per_gpu():
    assert rerun(spec(f"{LARGE} gpus=128"), "gpus=512").train.global_batch == 16384
    assert spec(f"{LARGE} gpus=128").train.global_batch == 4096
    assert spec(f"{LARGE} gpus=128 train.global_batch=512").train.global_batch == 512


def test_a_layout_that_needs_more_gpus_is_refused():
    said = refusal("recipe=qwen3_235b_a22b_pretrain_64gpu_gb300_bf16", "parallel.pp=4", "parallel.ep=32")
    assert "pp=4 x ep=32 needs a multiple of 128 GPUs, but gpus=64. Try gpus=128" in said


def test_smoke_on_a_cpu_keeps_the_pipeline_and_drops_the_precisions_label():
    job = spec(f"{LARGE} smoke=true gpus=2")
    assert (job.device, job.model.name, job.precision.name) == ("cpu", "tiny_moe", "bf16")
    assert layers_per_stage(job) == [1, 2, 2, 1]
    listed = dict(audit_config(job))["smoke"]
    for change in ("gpus: 256 -> 2", "precision: fp8mx -> bf16", "cuda_graph_impl: full_iteration -> off"):
        assert change in listed
    assert rerun(job) == job
    assert "run its recipe again" in rerun(job, "smoke=false")


def test_smoke_on_gpus_keeps_the_features_and_what_was_typed():
    job = spec(f"{LARGE} smoke=true gpus=8 hardware=gb200 train.seq_len=512")
    assert (job.precision.name, job.parallel.pp, job.parallel.ep, job.train.seq_len) == ("fp8mx", 2, 4, 512)
    assert job.megatron == spec(LARGE).megatron


def test_smoke_rewrites_an_explicit_layout():
    job = spec(f"{NEXT} smoke=true gpus=2")
    assert (job.model.name, job.parallel.split) == ("tiny_next", "Et|t|t|tmL")
