"""Chunked and padded prefill against a model with no cache, which reads each whole conversation again."""

import dataclasses

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from harness.backends.serving.packed_attention import packed_attention
from harness.backends.serving.packing import Piece
from harness.estimate.serving import serving_bytes
from harness.models.decoder import Decoder
from tests.backends.test_serving import MODELS, ON_GPU, gap
from tests.support.host_reads import HostReads
from tests.support.serving import LivelyWeights, engine_for, serve
from tests.support.specs import spec
from tests.support.te_process import on_stand_in

MIXED = "infer.input_len=40 infer.input_spread=0.95 infer.output_len=6 infer.output_spread=0.9"
TALK = f"{MIXED} infer.turns=3 infer.requests=9 infer.concurrency=2"


@torch.no_grad()
def greedy_answers(job, prompts, answers):
    """An answer is the greedy one if each of its tokens is the likeliest after those before it."""
    model = Decoder(dataclasses.replace(job.model, mtp_layers=0))
    for name, parameter in model.named_parameters():
        LivelyWeights(job.model, job.seed).fill(name, parameter, 0)
    return [
        model.logits(torch.tensor([prompt + answer[:-1]]))[0, len(prompt) - 1 :].argmax(dim=-1).tolist()
        for prompt, answer in zip(prompts, answers, strict=True)
    ]


def with_infer(job, **settings):
    return dataclasses.replace(job, infer=dataclasses.replace(job.infer, **settings))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.split()[0])
def test_chunks_padding_and_turns_never_change_a_token(model):
    job = spec(f"{model} {TALK} infer.prefill_tokens=192")
    loop, readings, timings, answers = serve(job)
    prompts = [loop.first_prompts[index].tolist() for index in range(9)]
    assert answers == greedy_answers(job, prompts, answers)
    for index in (index for index in range(9) if index % 3):
        so_far = prompts[index - 1] + answers[index - 1]
        assert prompts[index][: len(so_far)] == so_far and timings[index].sent_s == timings[index - 1].end_s
    assert [timing.input_tokens for timing in timings] == list(map(len, prompts))
    read = sum(len(p) + made for p, answer in zip(prompts, answers, strict=True) for made in range(1, len(answer)))
    assert readings["decode"]["positions"] == read
    for other in ({"prefill_chunk": 13}, {"prefill_tokens": 80}):
        assert serve(with_infer(job, **other))[-1] == answers, other


def test_chunks_give_the_tokens_of_whole_prompts():
    job = spec("model=tiny_next infer.input_len=9 infer.output_len=6 infer.concurrency=2 infer.requests=3")
    assert serve(with_infer(job, prefill_chunk=2))[-1] == serve(job)[-1]  # shorter than the convolution


def filled_slot(job, cuts):
    """Each layer's keys in slot 1, with a decode step after each chunk but the last."""
    engine, prompt = engine_for(job), np.arange(job.infer.input_len)
    for start, end in zip([0, *cuts], [*cuts, len(prompt)], strict=True):
        engine.decode(2)
        engine.prefill_pieces([Piece(1, 0, start, prompt[start:end], 2 * (end == len(prompt)))], 16)
    return [cache[0][1].float() for cache in engine.caches]


def test_chunks_fill_an_fp8_cache_as_one_pass_does_but_for_rounding(monkeypatch):
    sizes = "infer.input_len=16 infer.concurrency=2 infer.kv_cache=fp8 infer.prefill_chunk=16"
    whole, chunked = (filled_slot(spec(f"model=tiny_deepseek {sizes}"), cuts) for cuts in ([], [5, 11]))
    assert torch.equal(whole[0], chunked[0]) and 0 < gap(chunked[1], whole[1]) < 0.1

    def rounding_its_own_keys_too(q, k, v, *rest):
        return packed_attention(q, *(x.to(torch.float8_e4m3fn).float() for x in (k, v)), *rest)

    monkeypatch.setattr("harness.backends.serving.packed_passes.packed_attention", rounding_its_own_keys_too)
    whole, chunked = (filled_slot(spec(f"model=tiny_oss {sizes}"), cuts) for cuts in ([], [5, 11]))
    assert gap(chunked[-1], whole[-1]) < 0.01


def test_padding_does_not_move_the_scale_of_a_quantized_tensor():
    engine = engine_for(spec("model=tiny model.qkv_bias=true precision=fp8cs infer.prefill_chunk=32"))
    tight, padded = (engine.prefill_pieces([Piece(0, 0, 0, np.arange(1, 4), 1)], width)[1] for width in (3, 32))
    torch.testing.assert_close(padded, tight)


@pytest.mark.parametrize("model", ["model=tiny_next", "model=tiny_deepseek infer.kv_cache=fp8"])
def test_a_packed_pass_reads_nothing_on_the_host(model):
    job = spec(f"{model} {TALK} infer.prefill_chunk=16")
    engine, first, rest = engine_for(job), Piece(0, 0, 0, np.arange(16), 0), Piece(0, 0, 16, np.arange(3), 2)
    assert sum(part.nbytes for cache in engine.caches for part in cache) == 2 * serving_bytes(job).a_slot
    with HostReads() as reads:
        engine.prefill_pieces([first], 16)
        engine.prefill_pieces([rest], 16, (engine.decode(1), {2: 0}))
    assert reads.seen == []


@pytest.mark.parametrize("model", [pytest.param("model=tiny_next", marks=pytest.mark.slow), "model=tiny_deepseek"])
def test_every_packed_pass_compiles_in_the_warm_up(monkeypatch, model):
    torch._dynamo.reset()
    counter, real_compile = CompileCounterWithBackend("eager"), torch.compile
    monkeypatch.setattr(torch, "compile", lambda code, **options: real_compile(code, backend=counter, **options))
    job = f"{model} {TALK} infer.concurrency=1 infer.requests=3 infer.prefill_chunk=16"
    _, readings, _, tokens = serve(spec(f"{job} train.compile=true"))
    assert counter.frame_count and not readings["compiled_in_window"] and tokens == serve(spec(job))[-1]


@on_stand_in
def test_transformer_engine_takes_chunks():
    job = f"hardware=gb300 model=tiny {ON_GPU} infer.prefill_chunk=16"
    ours, exact = (filled_slot(spec(f"{job} {way}"), [5])[-1] for way in ("backend=te precision=fp8cs", ""))
    assert gap(ours, exact) < 0.2
