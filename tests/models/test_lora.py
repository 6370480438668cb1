"""LoRA against peft. Phi-3 fuses QKV, and the gate with the up projection, as the harness does."""

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from harness.backends import make_trainer
from harness.backends.update import ADAM_BETAS, ADAM_EPS
from harness.config.compose import compose_spec
from harness.data.loader import step_rows
from harness.estimate.finetuning import trainable_parameters, weight_flops_per_token
from harness.measure.device import Device
from harness.workloads.inputs import prepare_inputs
from harness.workloads.rank import make_loader, starting_weights
from tests.support.oracle_peft import peft
from tests.support.specs import spec
from tests.support.training import train, trained_names, trainer_and_loader

LORA = "finetune.method=lora train.seq_len=64 train.micro_batch=2 train.global_batch=4 finetune.example_len=30"
THEIR_NAMES = {
    "attention.qkv": "self_attn.qkv_proj",
    "attention.out": "self_attn.o_proj",
    "feed_forward.up": "mlp.gate_up_proj",
    "feed_forward.down": "mlp.down_proj",
}


def their_adapter(peer, name):
    _, block, *gemm, side, _ = name.split(".")
    module = peer.get_submodule(f"base_model.model.model.layers.{block}.{THEIR_NAMES['.'.join(gemm)]}")
    return getattr(module, side[:-1] + side[-1].upper())["default"].weight


@pytest.mark.parametrize(
    ("settings", "rank", "alpha", "modules"),
    [("", 16, 32, ["qkv_proj"]), ("finetune.rank=4 finetune.alpha=5 finetune.targets=[all]", 4, 5, "all-linear")],
)
def test_it_takes_the_steps_that_peft_takes_on_the_same_weights(tmp_path, settings, rank, alpha, modules):
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Phi3Config(**shape, vocab_size=101, intermediate_size=80, pad_token_id=None, eos_token_id=1)
    (base := transformers.Phi3ForCausalLM(config)).save_pretrained(tmp_path)
    job = compose_spec([*f"{LORA} {settings} model=hf".split(), f"model.source={tmp_path}"])
    inputs, _ = prepare_inputs(job, tmp_path)
    trainer, loader = make_trainer(job, Device(), starting_weights(job, inputs)), make_loader(job, inputs, 0, Device())
    peer = peft.get_peft_model(base, peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=modules))
    pairs = [(trainer.model.get_parameter(name), their_adapter(peer, name)) for name in trained_names(trainer)]
    for ours, theirs in pairs:
        theirs.data.copy_(ours)
    assert trainable_parameters(job) == peer.get_nb_trainable_parameters()[0] == sum(ours.numel() for ours, _ in pairs)

    adapters = [theirs for _, theirs in pairs]
    optimizer = torch.optim.AdamW(adapters, 1e-2, ADAM_BETAS, ADAM_EPS, job.train.weight_decay)
    for step in range(4):
        examples = [each for row in step_rows(job, range(step, step + 1)) for each in loader.source.examples(row)]
        trained, expected = sum(int(each.answers.sum()) for each in examples), 0.0
        for tokens, answers in (map(torch.from_numpy, each) for each in examples):
            loss = peer(tokens[None], labels=tokens.where(answers, -100)[None], num_items_in_batch=trained).loss
            loss.backward()
            expected += loss.item()
        norm = torch.nn.utils.clip_grad_norm_(adapters, job.train.clip_norm).item()
        optimizer.step()
        optimizer.zero_grad()
        assert [each.item() for each in trainer.step(loader.next(), 1e-2)] == pytest.approx([expected, norm], rel=1e-4)
    assert all((ours - theirs).norm() < 1e-3 * theirs.norm() for ours, theirs in pairs)


@pytest.mark.parametrize("job", ["model=tiny precision=bf16", "model=tiny_deepseek", "model=tiny_nemotron"])
def test_frozen_weights_stay_bit_for_bit_with_no_gradient_master_or_state(job):
    trainer, loader = trainer_and_loader(spec(f"{LORA} {job}"))
    before = {name: value.clone() for name, value in trainer.model.state_dict().items()}
    for _ in range(2):
        trainer.step(loader.next(), lr=1e-2)
    changed = {name for name, value in trainer.model.state_dict().items() if not torch.equal(value, before[name])}
    assert changed == {name for name in before if ".lora_" in name} == set(trained_names(trainer))
    assert len(trainer.weights.parameters) == len(trainer.optimizer.state) == len(changed) > 0
    assert all(parameter.grad is None for parameter in trainer.model.parameters())


def test_an_adapter_starts_by_xaviers_rule_and_changes_nothing():
    adapted = trainer_and_loader(spec(f"{LORA} finetune.rank=64"))[0].model.blocks[0].attention.qkv
    expected = torch.nn.init.xavier_normal_(torch.empty_like(adapted.lora_a.weight), generator=torch.manual_seed(0))
    assert adapted.lora_a.weight.std().item() == pytest.approx(expected.std().item(), rel=0.05)
    assert not adapted.lora_b.weight.any()


@pytest.mark.parametrize("method", ["sft train.fused_wgrad=false", "lora", "lora finetune.targets=[all]"])
def test_the_gemms_that_run_are_those_that_the_flops_count(method):
    job = spec(LORA.replace("lora", method))
    trainer, loader = trainer_and_loader(job)
    in_place = {torch.ops.aten.addmm_: lambda total, a, b, **_: 2 * a[0] * a[1] * b[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        trainer.step(loader.next(), lr=0.0)
    gemms = sum(flops for operator, flops in counter.get_flop_counts()["Global"].items() if "mm" in str(operator))
    assert gemms == weight_flops_per_token(job) * job.tokens_per_step


@pytest.mark.parametrize("precision", ["fp8cs", "fp8ds", "fp8row", "fp8block", "fp8mx", "nvfp4"])
def test_a_frozen_layer_keeps_only_its_codes_and_runs_two_quantized_gemms(precision):
    job = f"{LORA} precision={precision}"
    trainer, loader = trainer_and_loader(spec(job))
    readings, method = trainer.observe(loader.next())
    assert readings["quantized_gemms"] == 2 * 2 * 4 * 2  # passes, blocks, layers and GEMMs
    assert method["quantize_once"] and not any(layer.weight.numel() for layer in trainer.adapter.layers.values())
    if precision != "fp8ds":  # whose first scale would be 1
        assert torch.equal(train(spec(job), steps=2), train(spec(f"{job} train.quantize_once=false"), steps=2))


def test_the_error_of_a_frozen_layer_is_reported():
    trainer, loader = trainer_and_loader(spec(f"{LORA} precision=fp8cs precision.report_error=true"))
    assert all(20 < decibels < 40 for decibels in trainer.observe(loader.next())[0]["quantization_snr_db"].values())
