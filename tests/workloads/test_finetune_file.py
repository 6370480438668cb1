"""`harness run workload=finetune data.path=...` against transformers and peft, which take the examples one by one."""

import json

import peft
import pytest
import torch
import transformers

from harness.config.compose import compose_spec
from harness.data.examples import read_packs
from harness.models.lora import WithAdapters
from harness.models.weights import RandomWeights
from tests.support.programs import harness_json, unavailable

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = [
    {"prompt": "The capital of Australia is", "completion": " Canberra."},
    {"prompt": "Count: ", "completion": " ".join(map(str, range(60)))},
    {
        "messages": [
            {"role": role, "content": text}
            for role, text in zip(["user", "assistant"] * 2, ["2+2?", "Four.", "Café?", "Oui, merci."], strict=True)
        ]
    },
]


def labelled(tokenizer, row, seq_len):
    """This model's template never rewrites a turn, so an answer is what each turn adds, less its last newline."""
    if messages := row.get("messages"):

        def ids_of(count, cue=False):
            return tokenizer.apply_chat_template(messages[:count], add_generation_prompt=cue)["input_ids"]

        ids, turns = ids_of(len(messages)), [at for at, each in enumerate(messages) if each["role"] == "assistant"]
        trained = [at for turn in turns for at in range(len(ids_of(turn, True)), len(ids_of(turn + 1)) - 1)]
    else:
        ids = tokenizer(row["prompt"] + row["completion"] + tokenizer.eos_token)["input_ids"]
        trained = range(len(tokenizer(row["prompt"])["input_ids"]), len(ids))
    labels = [token if at in trained else -100 for at, token in enumerate(ids)]
    return torch.tensor([ids[:seq_len]]), torch.tensor([labels[:seq_len]])


def with_our_adapters(model, job):
    """Three adapters that share one A are the fused one. B starts at zero, so the order of its rows is no matter."""
    targets = ["q_proj", "k_proj", "v_proj", "o_proj"]
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=16, lora_alpha=32, target_modules=targets))
    source = WithAdapters(RandomWeights(job.model, job.seed), job)
    for index, layer in enumerate(model.model.layers):
        q, k, v, out = (getattr(layer.self_attn, name).lora_A["default"] for name in targets)
        k.weight = v.weight = q.weight
        for name, down in (("qkv", q), ("out", out)):
            source.fill(f"blocks.{index}.attention.{name}.lora_a.weight", down.weight.data, 0)
    return adapted


def peer_losses(job, rows):
    train, packs = job.train, read_packs(job)
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.data.tokenizer)
    model = transformers.AutoModelForCausalLM.from_pretrained(job.model.source, dtype=torch.float32)
    model = with_our_adapters(model, job) if job.uses_lora else model
    weights = [each for each in model.parameters() if each.requires_grad]
    groups = [{"params": [w for w in weights if w.dim() == d], "weight_decay": 0.1 * (d == 2)} for d in (1, 2)]
    optimizer, losses = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True), []
    schedule = iter(train.lr * min(step / train.lr_warmup_steps, 1) for step in range(1, train.steps + 1))
    for first in range(0, train.steps * train.global_batch, train.global_batch):
        taken = (index for number in range(first, first + train.global_batch) for index in packs.indices(number))
        examples = [labelled(tokenizer, rows[index], train.seq_len) for index in taken]
        answers = sum((labels != -100).sum() for _, labels in examples)
        losses.append(0.0)
        for ids, labels in examples:
            (loss := model(ids, labels=labels, num_items_in_batch=answers).loss).backward()
            losses[-1] += loss.item()
        torch.nn.utils.clip_grad_norm_(weights, train.clip_norm)
        optimizer.param_groups[0]["lr"] = optimizer.param_groups[1]["lr"] = next(schedule)
        optimizer.step()
        optimizer.zero_grad()
    return losses


def both_sides(folder, rows, *overrides):
    (path := folder / "my chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    overrides = ["workload=finetune", "model=hf", f"data.path={path}", *overrides]
    return harness_json("run", *overrides), peer_losses(compose_spec(overrides), rows)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sft", "lora finetune.targets=[qkv,out]"])
def test_the_first_layers_of_a_model_from_the_hub_fine_tune_with_transformers_losses(tmp_path, method):
    try:
        transformers.AutoTokenizer.from_pretrained(SOURCE).save_pretrained(tmp_path)
        transformers.AutoModelForCausalLM.from_pretrained(SOURCE, num_hidden_layers=2).save_pretrained(tmp_path)
    except OSError as error:
        unavailable(f"{SOURCE} cannot be downloaded: {error}")
    job = f"finetune.method={method} train.steps=3 train.seq_len=80 train.global_batch=1 train.lr=1e-3"
    result, expected = both_sides(tmp_path, ROWS, f"model.source={tmp_path}", *job.split())
    assert result["metrics"]["losses"] == pytest.approx(expected, rel=1e-4) and expected[2] < 0.995 * expected[0]
    assert {"data_repeated", "examples_cut"} <= set(result["flags"]) and result["method"]["data_examples"] == 3
    assert "1 of 3 examples had to be cut to 80 tokens" in json.dumps(result)
