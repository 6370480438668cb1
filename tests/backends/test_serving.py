import dataclasses
import json
import re
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.utils import run_and_get_code

from harness.estimate.serving import serving_bytes
from harness.models.decoder import Decoder
from tests.support.host_reads import HostReads
from tests.support.programs import require_program, run, torchrun
from tests.support.serving import GPT3, SHORT, LivelyWeights, engine_for, first_states, prompts_for, serve
from tests.support.specs import spec
from tests.support.te_process import on_stand_in

MODELS = ["model=tiny", "model=tiny_moe", "model=tiny_next", "model=tiny_deepseek", "model=tiny_oss", GPT3]
RAGGED = f"{SHORT} infer.output_spread=0.9 infer.requests=7"
ON_GPU = f"{SHORT} infer.concurrency=3 infer.cuda_graph=false train.compile=false"


@torch.no_grad()
def without_a_cache(job, lengths):
    model = Decoder(dataclasses.replace(job.model, mtp_layers=0))
    for name, parameter in model.named_parameters():
        LivelyWeights(job.model, job.seed).fill(name, parameter, 0)
    tokens = torch.stack([torch.from_numpy(prompts_for(job).sequence(n)[:-1]) for n in range(len(lengths))])
    for _ in range(max(lengths)):
        tokens = torch.cat([tokens, model.logits(tokens)[:, -1:].argmax(dim=-1)], dim=1)
    return [row[job.infer.input_len :][:length] for row, length in zip(tokens.tolist(), lengths, strict=True)]


def gap(ours, exact):
    return ((ours - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.split()[0])
def test_cache_and_batching_never_change_a_token(model):
    job = spec(f"{model} {RAGGED} infer.concurrency=3")
    tokens = serve(job)[-1]
    assert len({len(answer) for answer in tokens}) > 2, "slots must be refilled at different steps"
    assert tokens == without_a_cache(job, [len(answer) for answer in tokens])
    for other in ({"concurrency": 1}, {"concurrency": 7, "prefill_tokens": 20, "rate": 500.0}):
        assert serve(dataclasses.replace(job, infer=dataclasses.replace(job.infer, **other)))[-1] == tokens


@pytest.mark.slow
def test_two_ranks_make_the_tokens_of_one():
    uneven = "model=tiny model.kv_heads=1 model.vocab=509 model.tied_embeddings=true model.qkv_bias=true infer.rate=300"
    jobs = [f"{model} {RAGGED} infer.concurrency=3" for model in (uneven, *MODELS[2:])]
    chunks = "infer.prefill_chunk=8 infer.turns=2 infer.concurrency=2 infer.requests=4 infer.duration_s=600"
    jobs += [f"{model} {SHORT} {chunks}" for model in MODELS[2:5]]
    served = json.loads(run(torchrun(2, "-m", "tests.support.serving", *jobs)).stdout.splitlines()[-1])
    assert served == [serve(spec(job))[-1] for job in jobs]


@pytest.mark.parametrize(
    ("overrides", "products"),
    [
        ("precision=bf16", 0),
        ("precision=fp8cs precision.last_layers_bf16=1 model.tied_embeddings=true", 4),
        ("model=tiny_next precision=fp8cs infer.kv_cache=fp8", 4 * (4 + 2 * 2)),  # a CPU loops over the two experts
        ("model=tiny_oss precision=bf16", 0),
        (f"{GPT3} precision=fp32", 0),
        ("model=tiny_deepseek precision=fp8cs infer.kv_cache=fp8", 2 * 4 + 2 + (2 + 2 * 2)),  # kv_up is absorbed
    ],
)
def test_products_are_counted_and_the_estimate_is_what_the_engine_holds(overrides, products):
    job = spec(f"{overrides} {SHORT} infer.concurrency=2")
    engine, held = engine_for(job), serving_bytes(job)
    assert engine.observe(2)[0]["quantized_gemms"] == products
    tensors = {tensor.data_ptr(): tensor.nbytes for tensor in engine.model.state_dict().values()}
    assert sum(tensors.values()) == pytest.approx(held.weights, rel=1e-3)
    assert sum(part.nbytes for cache in engine.caches for part in cache) == 2 * held.a_slot


def test_an_fp8_cache_rounds_and_no_more():
    exact, narrow = (first_states(spec(f"{SHORT} infer.kv_cache={kind}"))[1] for kind in ("auto", "fp8"))
    assert 0.01 < gap(narrow, exact) < 0.08


@pytest.mark.parametrize("overrides", ["model=tiny_next", "model=tiny_moe precision=fp8cs infer.kv_cache=fp8"])
def test_a_pass_reads_nothing_on_the_host(overrides):
    engine = engine_for(spec(f"{overrides} {SHORT} infer.concurrency=2"))
    with HostReads() as reads:
        engine.prefill(torch.ones(2, 9, dtype=torch.long), [0, 1], [6, 6])
        tokens = engine.decode(2)
        assert reads.seen == []
        tokens[0].item()
    assert len(reads.seen) == 1


def test_a_decode_step_counts_the_experts_that_it_reads():
    job = spec(f"model=tiny_moe {SHORT} infer.concurrency=3 infer.requests=3 train.routing=balanced")
    tally = serve(job)[1]["decode"]
    assert (tally["steps"], tally["rows"], tally["experts"]) == (5, 15, 5 * 2 * 6)
    assert tally["positions"] == 3 * sum(range(10, 15))


def test_every_shape_compiles_whole_and_in_the_warm_up(monkeypatch):
    torch._dynamo.reset()
    counter, real_compile = CompileCounterWithBackend("aot_eager"), torch.compile
    monkeypatch.setattr(torch, "compile", lambda code, **options: real_compile(code, backend=counter, **options))
    job = f"model=tiny_moe {SHORT} infer.concurrency=2 infer.requests=4"
    _, readings, _, tokens = serve(spec(f"{job} train.compile=true"))
    assert counter.frame_count == 5  # a block and the embedding for each kind of pass, and the head
    assert not readings["compiled_in_window"] and tokens == serve(spec(job))[-1]


@pytest.mark.slow
def test_inductor_gives_the_eager_tokens_and_never_copies_the_cache():
    require_program("g++")
    torch._dynamo.reset()
    job = "model=tiny_next infer.input_len=9 infer.output_len=68 infer.concurrency=2 infer.requests=2"
    engine, eager = engine_for(spec(f"{job} train.compile=true")), engine_for(spec(job))
    _, sources = run_and_get_code(engine.decode, 2)
    assert any("decode_attention" in source for source in sources)
    kv_cache = re.escape(str(tuple(engine.caches[-1].keys.shape)))
    assert not any(re.search(rf"empty_strided\w*\({kv_cache}", source) for source in sources)
    eager.decode(2)
    for each in (engine, eager):
        each._remaining.fill_(9)
        each._tokens.copy_(torch.tensor([5, 6]))
    assert [engine.decode(2).tolist() for _ in range(8)] == [eager.decode(2).tolist() for _ in range(8)]


@pytest.mark.parametrize("mode", ["interpret", pytest.param("compile", marks=pytest.mark.slow)])
def test_the_gpu_kernel_against_sdpa(mode):
    run([sys.executable, "-m", "tests.support.decode_kernel_cases", mode])


@pytest.mark.parametrize(
    ("overrides", "products"),
    [
        (f"{GPT3} precision=bf16", 0),
        ("model=tiny precision=fp8cs precision.first_layers_bf16=1", 4),
        ("model=tiny_moe precision=fp8mx", 8),
        ("model=tiny_oss precision=bf16", 0),
        ("model=tiny precision=nvfp4", 8),
    ],
)
@on_stand_in
def test_transformer_engine_serves_from_weights_that_are_quantized_once(overrides, products):
    import transformer_engine.pytorch as te

    engine, ours = first_states(spec(f"backend=te hardware=gb300 {overrides} {ON_GPU}"))
    exact = first_states(spec(f"hardware=gb300 {re.sub(r'precision.*', '', overrides)} {ON_GPU}"))[1]
    assert gap(ours, exact) < (0.2 if products else 0.02)
    assert engine.observe(3)[0]["quantized_gemms"] >= products
    matrices = [p for name, p in engine.model.blocks[-1].named_parameters() if p.dim() == 2 and "router" not in name]
    assert {isinstance(matrix, te.QuantizedTensor) for matrix in matrices} == {products > 0}
