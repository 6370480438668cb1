import dataclasses
import json

import pytest
import torch
import transformers

from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.config.hf_config import model_settings
from harness.config.hybrid import check_hybrid_release, staged_pattern
from harness.config.megatron import megatron_settings
from harness.config.needs import check_needs
from harness.config.spec import ModelSpec
from harness.estimate.flops import flops_per_token
from harness.estimate.memory import refuse_if_state_cannot_fit
from harness.estimate.parameters import active_parameters, mtp_parameters, total_parameters
from harness.estimate.serving import serving_bytes
from harness.models.mamba_scan import CHUNK, chunked_scan
from tests.support.specs import refusal, spec
from tests.support.training import QUICK, train, trainer_and_loader

TINY = "model=tiny_nemotron train.global_batch=4"
ON_MEGATRON = f"{TINY} backend=megatron hardware=h100 gpus=2"
NANO = {
    "model_type": "nemotron_h", "hybrid_override_pattern": "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
    "hidden_size": 2688, "num_attention_heads": 32, "num_key_value_heads": 2, "vocab_size": 131072,
    "mamba_num_heads": 64, "n_routed_experts": 128, "num_experts_per_tok": 6, "moe_intermediate_size": 1856,
    "moe_shared_expert_intermediate_size": 3712, "routed_scaling_factor": 2.5, "intermediate_size": 1856,
    "rope_theta": 10000, "partial_rotary_factor": 1.0, "time_step_limit": [0.0, float("inf")], "chunk_size": 128,
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "total", "active", "mtp", "flops"),
    [
        ("nemotronh_56b", 56_324_350_464, 56_324_350_464, 0, 340_241_940_480),
        ("nemotron_3_nano", 31_577_937_344, 3_580_073_408, 0, 20_774_535_168),
        ("nemotron_3_5_lightning", 31_577_937_344, 3_580_073_408, 1_335_325_824, 26_643_677_184),
        ("nemotron_3_super", 120_668_687_360, 12_770_216_960, 2_942_324_736, 84_727_037_952),
        ("nemotron_3_ultra", 549_308_968_960, 56_058_818_560, 11_215_609_856, 358_914_981_888),
    ],
)
def test_counts_at_full_size(name, total, active, mtp, flops):
    model = spec(f"model={name} hardware=h100").model
    assert (total_parameters(model), active_parameters(model), mtp_parameters(model)) == (total, active, mtp)
    assert flops_per_token(model, 8192) == flops


def test_a_config_gives_the_named_model_in_either_spelling():
    resaved = json.loads(transformers.AutoConfig.for_model(**NANO).to_json_string())
    assert "layers_block_type" in resaved
    for config in (NANO, resaved):
        assert ModelSpec(name="nemotron_3_nano", **model_settings(config)) == spec("model=nemotron_3_nano").model


@pytest.mark.parametrize(
    "change",
    [
        {"mlp_hidden_act": "silu"}, {"use_conv_bias": False}, {"residual_in_fp32": True}, {"sliding_window": 128},
        {"hybrid_override_pattern": "MG"}, {"layers_block_type": [["moe"]]}, {"n_groups": "8"},
    ],
)  # fmt: skip
def test_a_config_that_cannot_be_represented_is_refused_by_field(change):
    with pytest.raises(InputError, match=next(iter(change))):
        model_settings(NANO | change)


def test_the_chunked_scan_is_the_recurrence():
    torch.manual_seed(0)
    length = 2 * CHUNK + 7
    x, (b, c) = torch.randn(2, length, 4, 3), torch.randn(2, 2, length, 2, 5)
    step, rate, skip = torch.rand(2, length, 4), -torch.tensor([0.001, 0.02, 1, 30]), torch.randn(4)
    state, expected = torch.zeros(2, 4, 5, 3), []
    for n in range(length):
        key, query = (each[:, n].repeat_interleave(2, dim=1)[..., None] for each in (b, c))
        state = (step[:, n] * rate).exp()[..., None, None] * state + key * (step[:, n, :, None] * x[:, n])[:, :, None]
        expected.append((query * state).sum(dim=-2) + skip[:, None] * x[:, n])
    torch.testing.assert_close(chunked_scan(x, step, rate, b, c, skip), torch.stack(expected, 1), atol=2e-3, rtol=1e-4)


def test_the_scan_is_one_graph_of_one_size_at_any_length():
    sizes = []

    def measured(graph, inputs):
        sizes.append(len(graph.graph.nodes))
        return graph

    scan = torch.compile(chunked_scan, backend=measured, fullgraph=True, dynamic=False)
    for length in (2 * CHUNK, 5 * CHUNK):
        x = torch.ones(1, length, 1, 2)
        scan(x, x[..., 0], -torch.ones(1), x, x, torch.ones(1))
    assert len(sizes) == 2 and sizes[0] == sizes[1]


def test_it_trains_with_one_mtp_layer_run_twice_and_proves_its_precision():
    job = f"{TINY} {QUICK} model.mtp_layers=2"
    plain, checkpointed = (train(spec(f"{job} train.recompute={way}"), 3) for way in ("none", "full"))
    torch.testing.assert_close(plain, checkpointed)
    trainer, loader = trainer_and_loader(spec(f"{job} precision=fp8cs"))
    readings, method = trainer.observe(loader.next())
    experts = 2 * 8 + 2 + 2  # a CPU loops over the routed ones; then the latent projections and the shared expert
    assert readings["quantized_gemms"] == 3 * (2 + experts + 2 + 2 + 2 * (1 + 2 + experts))
    assert len(trainer.model.mtp) == 1 and method["mamba_kernel"] == "torch"


def test_a_librarys_scan_is_used_and_recorded(monkeypatch):
    calls = []

    def scan(*operands):
        calls.append(operands[0].shape)
        return chunked_scan(*operands)

    monkeypatch.setattr("harness.backends.torch_adapter.fused_scan", lambda device, dtype: ("fla", scan))
    trainer, loader = trainer_and_loader(spec(f"{TINY} {QUICK} model.layers=1"))
    assert trainer.observe(loader.next())[1]["mamba_kernel"] == "fla" and calls == [(4, 32, 16, 16)]


def test_serving_is_planned_and_not_run():
    job = "model=nemotron_3_nano usecase=chat hardware=h100"
    held = serving_bytes(spec(job))
    assert (held.a_position, held.a_state) == (6 * 2 * 256 * 2, 23 * (4096 * 128 * 4 + 3 * 6144 * 2))
    with pytest.raises(InputError, match="inference in process has no Mamba-2"):
        refuse_if_state_cannot_fit(spec(job))
    assert "infer.endpoint" in refusal("model=tiny_nemotron", "usecase=chat", here=True)


def test_a_proxy_takes_the_patterns_start_and_stages_cut_it():
    job = spec("recipe=nemotron_3_super_pretrain_64gpu_h100_bf16 model.layers=9 parallel.split='Et*5|t*4mmL'")
    assert job.model.proxy and staged_pattern(job) == "MEMEM|EM*E/*E/*E"


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (f"{TINY} backend=te hardware=h100", "backend=te has no Mamba-2"),
        (f"{TINY} model.layers=33", "past the 32 letters"),
        (f"{TINY} model.layer_pattern=MXMM", "needs a letter for each layer"),
        (f"{TINY} model.mtp_layers=1 model.mtp_pattern=EM", "needs model.mtp_pattern"),
        (f"{TINY} model.mamba_groups=3", "multiple of mamba_groups=3"),
        (f"{TINY} model.mamba_state=0", "model.mamba_state must be above 0"),
        (f"{TINY} model.position=rope", "needs position=none"),
        ("model=tiny model.mamba_heads=2", "is for the nemotron_h family"),
        (f"{ON_MEGATRON} parallel.tp=2 model.mamba_groups=1", "does not divide model.mamba_groups=1"),
        (f"{ON_MEGATRON} megatron.cpu_offloading_num_layers=1", "no CPU offload"),
        (f"{ON_MEGATRON} parallel.ep=2 megatron.overlap_moe_expert_parallel_comm=true", "no hybrid model"),
    ],
)
def test_refusals(overrides, said):
    assert said in refusal(*overrides.split())


@pytest.mark.parametrize(
    ("overrides", "too_old", "first"),
    [("model.mtp_layers=2", "0.16.1", "0.17"), ("train.recompute=full", "0.17.1", "0.18")],
)
def test_a_feature_names_the_release_that_it_needs(overrides, too_old, first):
    job = spec(f"{ON_MEGATRON} {overrides}")
    check_hybrid_release(job, megatron_settings(job), first)
    with pytest.raises(InputError, match=f"needs megatron-core {first} or later, but {too_old} is installed"):
        check_hybrid_release(job, megatron_settings(job), too_old)


def test_smoke_keeps_a_recipes_mtp_where_megatron_has_it(monkeypatch):
    for version, passes in (("0.16.1", 0), ("0.21.0", 2)):
        monkeypatch.setattr("harness.config.smoke.installed_version", lambda _, version=version: version)
        monkeypatch.setattr("harness.config.resolve.check_installed", lambda _: None)
        job = compose_spec(["recipe=nemotron_3_ultra_pretrain_256gpu_gb300_fp8mx", "smoke=true"], here=True)
        assert (job.model.mtp_layers, "model.mtp_layers: 2 -> 0" in job.smoke_changes) == (passes, not passes)


def test_megatron_on_a_gpu_needs_mambas_packages(monkeypatch):
    monkeypatch.setattr("harness.config.needs._refusals", lambda needs, env: [need.title for need in needs])
    job = spec(ON_MEGATRON)
    with pytest.raises(InputError, match="mamba-ssm Also, causal-conv1d"):
        check_needs(job)
    check_needs(dataclasses.replace(job, device="cpu"))
