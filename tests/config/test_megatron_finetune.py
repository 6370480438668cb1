import dataclasses

import pytest

from harness.config.errors import InputError
from harness.config.megatron import megatron_settings
from harness.config.megatron_finetune import check_finetuning_release
from tests.support.specs import refusal, spec

SFT = "workload=finetune backend=megatron hardware=gb300 gpus=2"
LORA = f"{SFT} finetune.method=lora"
GRAPHS = "model=tiny megatron.cuda_graph_impl"


@pytest.mark.parametrize(
    ("job", "said"),
    [
        (f"{SFT} {GRAPHS}=transformer_engine", "without the boundaries"),
        (f"{SFT} {GRAPHS}=transformer_engine megatron.cuda_graph_modules=[attn,mlp]", "cuda_graph_modules=[mlp]"),
        (f"{SFT} {GRAPHS}=local megatron.cuda_graph_modules=[mlp]", "without the boundaries"),
        (f"{SFT} model=tiny_next megatron.cuda_graph_impl=full_iteration", "read the boundaries on the host"),
        ("workload=finetune backend=megatron model=tiny_next", "DeltaNet of tiny_next"),
        (f"{SFT} model=tiny megatron.calculate_per_token_loss=true", "answer tokens already"),
        (f"{SFT} model=tiny_oss megatron.apply_rope_fusion=true", "no YaRN attention factor"),
        (f"{SFT} model=tiny_moe megatron.moe_aux_loss_coeff=0.1", "does not balance routers"),
        (f"{LORA} model=tiny precision=fp8cs megatron.fp8_param_gather=true", "train.quantize_once says"),
        (f"{LORA} model=tiny precision=fp8cs megatron.fp8_param=false", "train.quantize_once says"),
        (f"{LORA} model=tiny megatron.gradient_accumulation_fusion=true", "frozen weights have no gradient"),
        (f"{LORA} model=tiny precision=fp8mx megatron.fp8_output_proj=true", "frozen head"),
        (f"{LORA} model=tiny finetune.targets=[up] megatron.use_transformer_engine_op_fuser=true", "adapter on up"),
    ],
)
def test_what_would_leak_or_do_nothing_is_refused(job, said):
    assert said in refusal(*job.split())


def test_an_old_release_is_refused_what_it_cannot_pack():
    with pytest.raises(InputError, match=r"DeltaNet.* from megatron-core 0\.18, but 0\.17\.0.*backend=torch"):
        check_finetuning_release(spec(f"{SFT} model=tiny_next"), "0.17.0")
    captured = dataclasses.replace(spec(f"{SFT} model=tiny_oss"), megatron={"cuda_graph_impl": "full_iteration"})
    with pytest.raises(InputError, match="whole-step graph of tiny_oss"):
        check_finetuning_release(captured, "0.16.1")


def test_lora_stores_frozen_weights_quantized_and_gathers_none():
    recipe = "recipe=llama3_70b_peft_8gpu_gb300_fp8mx"
    once, each_step = (megatron_settings(spec(f"{recipe} train.quantize_once={on}")) for on in ("true", "false"))
    assert once.keys() - each_step.keys() == {"fp8_param"}
    assert not once.keys() & {"fp8_param_gather", "reuse_grad_buf_for_mxfp8_param_ag"}
    assert once["tp_comm_bulk_wgrad"] is False  # or Transformer Engine would leave out a sum over the ranks


def test_a_pretraining_recipes_balancing_is_dropped():
    settings = megatron_settings(spec("recipe=qwen3_30b_a3b_pretrain_16gpu_h100_bf16 workload=finetune"))
    assert (settings["moe_router_load_balancing_type"], settings["moe_aux_loss_coeff"]) == ("none", 0)
