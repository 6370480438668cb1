from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.data.loader import PackLoader
from harness.data.packs import SyntheticPacks
from harness.metrics.packing import Example, kept_tokens, pack_examples, synthetic_packs
from tests.support.specs import refusal, spec


@given(st.lists(st.integers(2, 48), min_size=1, max_size=60), st.sampled_from([1, 4]), st.integers(0, 200))
def test_every_example_is_packed_whole_and_once_and_counts_follow_the_packs(lengths, multiple, last):
    packs = pack_examples([Example(length, 1, length == 48) for length in lengths], 48, multiple, seed=0)
    assert sorted(index for pack in packs.members for index in pack) == list(range(len(lengths)))
    for spans in map(packs.spans, range(len(packs.members))):
        assert sum(spans) == 48 and max(spans) <= packs.longest and not any(span % multiple for span in spans)
    taken = [example for number in range(3, last) for example in packs.of(number)]
    counts = packs.count(range(3, last))
    assert (counts.lengths, counts.trained_tokens) == (Counter(example.length for example in taken), len(taken))
    assert counts.examples_cut == sum(example.cut for example in taken)


@given(st.integers(1, 50), st.integers(1, 50), st.integers(2, 40))
def test_a_cut_fills_the_pack_and_leaves_some_prompt_and_some_answer(prompt, answer, seq_len):
    kept = range(prompt + answer)[kept_tokens(prompt + answer, prompt, seq_len)]
    assert len(kept) == min(prompt + answer, seq_len) and kept.start < prompt < kept.stop
    assert kept.start == 0 or prompt >= seq_len


def test_synthetic_lengths_have_the_stated_spread_and_fill_their_packs():
    counts = synthetic_packs(spec("workload=finetune train.seq_len=4096")).count()
    assert (min(counts.lengths), max(counts.lengths)) == (128, 512)
    assert counts.real_tokens / counts.lengths.total() == pytest.approx(320, rel=0.02)
    assert counts.trained_tokens / counts.real_tokens == pytest.approx(0.25, rel=0.01)
    assert 0.98 < counts.real_tokens / counts.tokens < 1 and not counts.examples_cut
    even = synthetic_packs(spec("train.seq_len=128 finetune.example_len=200 finetune.example_spread=0")).count()
    assert set(even.lengths) == {128} and even.examples_cut == even.lengths.total()


def test_ranks_share_out_one_ranks_packs_in_tensors_of_one_shape():
    def batches(gpus, rank):
        job = spec(f"finetune.example_len=50 train.micro_batch=2 gpus={gpus}")
        loader = PackLoader(SyntheticPacks(job), job, rank, torch.device("cpu"))
        return [loader.next() for _ in range(70)]

    alone, halves = batches(1, 0), list(zip(batches(2, 0), batches(2, 1), strict=True))
    for whole, parts in zip(alone, halves, strict=True):
        for name in ("tokens", "targets", "loss_mask"):
            assert torch.equal(getattr(whole, name), torch.cat([getattr(part, name) for part in parts]))
        for batch in (whole, *parts):
            assert batch.loss_mask.sum().item() / len(batch) == pytest.approx(batch.trained_share)
    assert len({(batch.packing.boundaries.shape, batch.packing.longest) for batch in alone}) == 1
    assert len({batch.trained_share for batch, _ in halves}) > 5


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("finetune.rank=8", "finetune.rank would do nothing: it needs finetune.method=lora"),
        ("finetune.method=qlora", "unknown value"),
        ("finetune.method=lora finetune.rank=0", "finetune.rank"),
        ("finetune.method=lora finetune.targets=[q_proj]", "some of [qkv,out,up,down]"),
        ("finetune.method=lora finetune.targets=[]", "leaves nothing"),
        ("finetune.method=lora finetune.targets=[up] model=tiny_moe", "Routed experts take no adapter"),
        ("finetune.method=lora train.fused_wgrad=true", "LoRA freezes them"),
        ("finetune.example_len=1", "no room for a prompt and an answer"),
        ("finetune.example_spread=1.5", "past the limit of 1"),
        ("finetune.answer_share=0", "above 0"),
        ("finetune.prompt_key=q", "it needs data.path"),
        ("finetune.example_len=9 data.path=a data.tokenizer=b", "lengths of their own"),
        ("workload=pretrain finetune.method=lora", "is for workload=finetune"),
        ("workload=finetune checkpoint.every=5", "is for workload=goodput"),
        ("workload=finetune model=tiny_moe model.aux_loss_coeff=0.1", "does not balance"),
        ("workload=finetune hardware=h100 train.attention=cudnn", "takes no packed examples"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(overrides, words):
    assert words in refusal(*overrides.split())


def test_only_a_fine_tuning_job_stores_its_section_and_targets_are_spelt_one_way():
    assert "finetune" not in spec("model=tiny").to_dict()
    assert spec("finetune.method=lora finetune.targets=[out,qkv,out]").finetune.targets == ("qkv", "out")
    assert spec("finetune.method=lora model=deepseek_v2_lite").finetune.targets == ("q_up", "kv_down", "kv_up")
