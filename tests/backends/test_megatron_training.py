"""The real Megatron-Core, on a CPU over gloo."""

import json

import numpy as np
import pytest

from harness.config.catalog import Catalog
from tests.support.megatron_recipes import CORE_RECIPES
from tests.support.programs import harness_json, run, torchrun
from tests.support.specs import spec
from tests.support.training import QUICK, train

STEPS = 3
MOE = "model=tiny_moe model.layers=4"
SFT = "workload=finetune finetune.example_len=14"
LORA = f"{SFT} finetune.method=lora finetune.targets=[all]"
STEERED = (
    "model.router_score=sigmoid model.router_expert_bias=true model.router_groups=4 model.router_group_top_k=2 "
    "model.router_scale=2.5 model.aux_loss_coeff=0.1"
)
YARN = "model.rope_scaling=yarn model.rope_scaling_factor=8 model.rope_original_positions=64"
UNLIKE_DEEPSEEK = (
    "model.q_lora_rank=0 model.qk_rope_interleaved=false model.yarn_attention_factor=3 model.norm_eps=0.01"
)
GPT3 = (
    "model=gpt3_175b model.layers=2 model.hidden=64 model.heads=4 model.kv_heads=4 model.head_dim=16 model.ffn=128 "
    "model.vocab=256 model.max_positions=32"
)


def on_two_ranks(jobs):
    launched = run(torchrun(2, "-m", "tests.support.megatron_cases", STEPS, *jobs))
    curves = json.loads(launched.stdout.splitlines()[-1])
    return [np.array(curves[job]) for job in jobs]


def assert_same_as_torch_on_one_rank(cases, tolerance=1e-4):
    """Losses and gradient norms, step after step, so the weights, the gradients and the update all agree."""
    curves = on_two_ranks([f"backend=megatron {QUICK} {job} {layout}" for job, layout in cases])
    for (job, layout), curve in zip(cases, curves, strict=True):
        assert curve == pytest.approx(train(spec(f"{QUICK} {job}"), STEPS).numpy(), rel=tolerance), f"{job} {layout}"


def test_every_layout_gives_the_losses_of_our_model_on_one_rank():
    layouts = ["", "parallel.tp=2", "parallel.ep=2", "parallel.pp=2", "parallel.pp=2 parallel.vp=2"]
    layouts += [f"megatron.average_in_collective=auto parallel.ep={ep}" for ep in (1, 2)]
    cases = [(MOE, layout) for layout in layouts]
    dense = ["", "parallel.tp=2", "parallel.pp=2 parallel.vp=2"]
    cases += [(f"model=tiny model.layers=4 {method}", layout) for method in (SFT, LORA) for layout in dense]
    cases += [(f"model=tiny_moe {SFT}", "parallel.ep=2")]
    assert_same_as_torch_on_one_rank(cases)


@pytest.mark.slow
def test_every_family_and_the_rarer_layouts_do_too():
    assert_same_as_torch_on_one_rank(
        [
            (f"{MOE} {STEERED}", "parallel.ep=2"),
            (f"{MOE} {STEERED} model.activation=squared_relu model.position=none", "parallel.pp=2"),
            ("model=tiny_qwen35", "parallel.pp=2"),
            *(("model=tiny_oss", f"parallel.{sizes}") for sizes in ("ep=1", "pp=2", "tp=2", "tp=2 parallel.ep=2")),
            (f"model=tiny model.family=mistral model.sliding_window=5 {YARN}", ""),
            ("model=tiny model.family=qwen2 model.qkv_bias=true", "parallel.tp=2"),
            (MOE, "parallel.tp=2 parallel.etp=2 train.recompute=selective"),
            (MOE, "parallel.pp=2 parallel.split='Et|tttL' train.recompute=full"),
            ("model=tiny model.tied_embeddings=true model.rope_scaling_factor=8", "parallel.pp=2 parallel.split=ends"),
            (GPT3, "parallel.tp=2"),
            *(("model=tiny_nemotron", f"parallel.{kind}=2") for kind in ("tp", "ep", "pp")),
            ("model=tiny_nemotron model.mamba_conv_kernel=3 model.norm_eps=0.001", ""),
            ("model=tiny_next", "parallel.tp=2"),
            ("model=tiny_next", "parallel.pp=2"),
            *(("model=tiny_deepseek", f"parallel.{kind}=2") for kind in ("ep", "pp")),
            (f"model=tiny_deepseek {UNLIKE_DEEPSEEK}", "parallel.tp=2"),
            (f"model=tiny_deepseek {SFT}", "parallel.ep=2"),
            (f"model=tiny_oss {SFT}", "parallel.pp=2"),
            (f"{GPT3} {LORA}", "parallel.tp=2 megatron.sequence_parallel=false"),
            *((f"model={name} {LORA}", "parallel.tp=2") for name in ("tiny_deepseek", "tiny_nemotron")),
            (  # the first stage has only the embedding, and so nothing to train
                f"model=tiny model.tied_embeddings=true {LORA}",
                "parallel.pp=2 parallel.vp=2 parallel.split=ends train.recompute=full",
            ),
        ]
    )


@pytest.mark.slow
def test_each_core_recipe_trains_as_a_smoke_test():
    assert set(CORE_RECIPES) <= set(Catalog().options("recipe"))
    curves = on_two_ranks([f"recipe={name} smoke=true gpus=2 {QUICK}" for name in CORE_RECIPES])
    assert [name for name, curve in zip(CORE_RECIPES, curves, strict=True) if not curve[-1, 0] < curve[0, 0]] == []


@pytest.mark.slow
def test_a_smoke_run_is_stored_without_the_label_of_a_precision_that_did_not_run():
    recipe = "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx"
    result = harness_json("run", recipe, "smoke=true", "gpus=2", "train.steps=4", QUICK)
    assert (result["config"]["precision"]["name"], result["metrics"]["quantized_gemms"]) == ("bf16", 0)
    assert {"cpu", "smoke", "local_layers"} <= set(result["flags"])
    assert result["metrics"]["losses"][-1] < result["metrics"]["losses"][0]
