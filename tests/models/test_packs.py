"""A pack against its examples, each run by itself through the plain decoder."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import create_block_mask

from harness.data.loader import step_rows
from harness.models.windowed_attention import mask_from
from tests.support.specs import spec
from tests.support.training import trainer_and_loader

# Examples start inside the recurrences' chunks, and reach across them.
PACKS = "workload=finetune train.seq_len=160 train.micro_batch=2 train.global_batch=4 finetune.example_len=70"
GPT3 = "gpt3_175b model.layers=2 model.hidden=64 model.heads=2 model.kv_heads=2 model.head_dim=32 model.vocab=512"


def one_by_one(model, examples):
    """The mean loss of the answers, and that with the MTP layers' losses."""
    weight = model.embedding.weight if model.head.weight is None else model.head.weight
    sums = torch.zeros(1 + model.spec.mtp_layers)
    for tokens, answers in ((torch.from_numpy(each.tokens), torch.from_numpy(each.answers)) for each in examples):
        for ahead, x in enumerate(model._final_states(tokens[None], model.spec.mtp_layers)[0], start=1):
            losses = F.cross_entropy(x[0, :-ahead] @ weight.T, tokens[ahead:], reduction="none")
            sums = sums + F.one_hot(torch.tensor(ahead - 1), len(sums)) * losses[answers[ahead:]].sum()
    means = sums / sum(each.answers.sum() for each in examples)
    return means[0], means[0] + model.spec.mtp_loss_scale * means[1:].sum() / max(len(means) - 1, 1)


@pytest.mark.parametrize(
    "model",
    [
        "tiny",
        "tiny finetune.example_len=200 train.global_batch=12 train.recompute=full",
        "tiny_moe",
        "tiny_oss model.sliding_window=16",
        "tiny_deepseek",
        "tiny_next model.mtp_layers=2 finetune.answer_share=1",
        "tiny_nemotron train.recompute=selective",
        f"{GPT3} model.ffn=128",
    ],
)
def test_a_step_on_packs_gives_the_loss_and_gradients_of_its_examples_one_by_one(model):
    words = f"{PACKS} train.clip_norm=0 model={model}".split()
    job = spec(" ".join({word.partition("=")[0]: word for word in words}.values()))
    trainer, loader = trainer_and_loader(job)
    for name, weight in trainer.model.named_parameters():
        weight.data -= 6 * name.endswith(".a_log")  # slow decays, so that a state that leaked would show
    examples = [each for number in step_rows(job, range(1)) for each in loader.source.examples(number)]
    expected, whole = one_by_one(trainer.model, examples)
    gradients = torch.autograd.grad(whole, trainer.weights.parameters)
    loss, _ = trainer.step(loader.next(), lr=0.0)
    assert len(examples) > job.train.global_batch
    torch.testing.assert_close(loss, expected.detach(), rtol=2e-6, atol=0)
    for (name, weight), gradient in zip(trainer.model.named_parameters(), gradients, strict=True):
        found = trainer.optimizer.state[weight]["exp_avg"] / 0.1  # Adam's first moment, after one step
        assert (found - gradient).norm() <= 2e-4 * gradient.norm() + 1e-9, name


def test_the_comparison_would_see_attention_that_crosses_examples():
    trainer, loader = trainer_and_loader(spec(PACKS))
    batch = loader.next()
    leaking = dataclasses.replace(batch, packing=None)
    assert abs(trainer.step(batch, lr=0.0)[0] / trainer.step(leaking, lr=0.0)[0] - 1) > 1e-4


@pytest.mark.parametrize(("length", "longest", "window"), [(1024, 700, 0), (1000, 90, 0), (900, 900, 300)])
def test_the_tiles_of_flex_attention_are_those_that_torch_finds_from_the_whole_mask(length, longest, window):
    job = spec(f"train.seq_len={length} train.micro_batch=2 train.global_batch=2 finetune.example_len={longest}")
    positions = trainer_and_loader(job)[1].next()[0].packing.positions
    example = (positions == 0).cumsum(dim=1)

    def sees(row, _, query, key):
        return (key <= query) & (example[row, key] == example[row, query]) & (query - key < (window or length))

    ours = mask_from(torch.arange(length) - positions.clamp(max=(window or length) - 1))
    theirs = create_block_mask(sees, 2, None, length, length, device="cpu")
    assert torch.equal(ours.to_dense(), theirs.to_dense())
    assert torch.equal(ours.full_kv_num_blocks, theirs.full_kv_num_blocks)
    places = torch.arange(length)
    assert torch.equal(ours.mask_mod(1, 0, places[:, None], places), sees(1, 0, places[:, None], places))
