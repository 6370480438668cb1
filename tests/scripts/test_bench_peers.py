import json
import sys
from types import SimpleNamespace

import pytest
import torch

from harness.measure.device import Device
from tests.support.programs import run
from tests.support.specs import spec

SMALL = ["model.layers=1", "model.vocab=256", "train.seq_len=32"]


def test_compiled_transformers_gets_causal_attention_and_bf16_experts(monkeypatch):
    monkeypatch.syspath_prepend("scripts")
    from peers import with_transformers

    nodes, real_compile = [], torch.compile

    def backend(graph, _):
        nodes.extend(graph.graph.nodes)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function: real_compile(function, backend=backend))
    job = spec(f"model=tiny_moe precision=bf16 train.micro_batch=1 train.global_batch=1 {' '.join(SMALL)}")
    with_transformers.training(job, Device(), "compiled grouped_mm").call()
    (attention,) = (node for node in nodes if "scaled_dot_product" in str(node.target))
    assert attention.kwargs["is_causal"] and attention.kwargs["attn_mask"] is None
    products = [node for node in nodes if node.op == "call_function" and "grouped_mm" in str(node.target)]
    assert [node.meta["example_value"].dtype for node in products] == [torch.bfloat16] * 2


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.03)])
def test_a_peer_accumulates_the_gradient_of_the_whole_batch(monkeypatch, precision, tolerance):
    monkeypatch.syspath_prepend("scripts")
    from peers import with_transformers

    gradients = []

    def note(parameters, *_, **__):
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in parameters]))

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", note)
    for micro_batch in (4, 1):
        job = spec(f"precision={precision} train.micro_batch={micro_batch} train.global_batch=4 {' '.join(SMALL)}")
        work = with_transformers.training(job, Device(), "eager")
        work.call()
        work.call()
    for whole, accumulated in zip(gradients[:2], gradients[2:], strict=True):
        assert (accumulated - whole).norm() < tolerance * whole.norm()


def test_a_round_times_the_calls_that_were_asked_for_and_no_warmup(monkeypatch):
    monkeypatch.syspath_prepend("scripts")
    from peers import sides

    calls, answers, asked = [], [], iter([2, 4, 0])
    monkeypatch.setattr(sides, "time", SimpleNamespace(perf_counter=lambda: sum(calls)))
    turns = sides.Turns(SimpleNamespace(send=answers.append, recv=asked.__next__), Device(), warmup_calls=3)
    with pytest.raises(sides._Dismissed):
        for takes_s in range(1, 99):
            turns.before_call(parameters=7)
            calls.append(takes_s)
    assert answers[0] == {"parameters": 7} and [answer["time_s"] for answer in answers[1:]] == [4.5, 7.5]


@pytest.mark.parametrize(("count", "ranks"), [(5, None), (6, [1, 6]), (17, [5, 13]), (100, [40, 61])])
def test_the_medians_interval_is_that_of_the_sign_tests_tables(monkeypatch, count, ranks):
    monkeypatch.syspath_prepend("scripts")
    from bench_peers import median_interval

    assert median_interval(list(range(count, 0, -1))) == ranks


@pytest.mark.parametrize(("where", "verdict"), [("device=cpu", ""), ("hardware=h100", "MISSED")])
def test_only_a_gpu_is_held_to_a_target(monkeypatch, where, verdict):
    monkeypatch.syspath_prepend("scripts")
    from bench_peers import ROWS, judge

    found = {side: {"eager": [{"memory_bytes": size}]} for side, size in {"ours": 3, "transformers": 4}.items()}
    (check,) = judge(ROWS["memory"], spec(where), found, {})["checks"]
    assert (check["value"], check["verdict"]) == (0.75, verdict)


@pytest.mark.slow
def test_both_sides_train_the_same_model_and_the_ratio_is_of_their_rates(tmp_path):
    # Compiling is left out, as it takes minutes.
    program = (
        "import sys; sys.path.insert(0, 'scripts'); import bench_peers;"
        "bench_peers.variants = lambda *_: ['eager']; sys.exit(bench_peers.main())"
    )
    run([sys.executable, "-c", program, "moe", "--rounds", "1", "--json", tmp_path / "peers.json", "--with", *SMALL])
    report = json.loads((tmp_path / "peers.json").read_text())
    row = report["rows"]["moe"]
    (ours,), (theirs,) = (row["sides"][side]["eager"] for side in ("ours", "transformers"))
    assert row["checks"][0]["value"] == pytest.approx(ours / theirs)
    assert (row["checks"][0]["target"], row["checks"][0]["verdict"]) == (None, "")
    assert report["ceilings"]["cpu"]["matmul_tflops"] > 0
