import json
import sys
from types import SimpleNamespace

import pytest
import torch

from harness.data.packs import SyntheticPacks
from harness.estimate.parameters import total_parameters
from harness.measure.device import Device
from tests.support.programs import run
from tests.support.specs import spec

SMALL = ["model.layers=1", "model.vocab=256", "train.seq_len=32"]
LORA = "workload=finetune finetune.method=lora"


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


def test_peft_trains_on_our_packs_with_our_loss_and_only_its_adapters(monkeypatch):
    monkeypatch.syspath_prepend("scripts")
    from peers import sides, with_peft

    job = spec(f"{LORA} finetune.targets=[all] train.micro_batch=2 train.global_batch=4 {' '.join(SMALL)}")
    seen, real_training = {}, with_peft.peer_training
    monkeypatch.setattr(with_peft, "peer_training", lambda *given: real_training(*seen.setdefault("given", given)))
    work = with_peft.training(job, Device(), "eager")
    work.call()
    *_, model, loss_of = seen["given"]
    trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    assert work.parameters == total_parameters(job.model) and len(trained) == 2 * 7
    assert all(model.get_parameter(name).any() and "lora_" in name for name in trained)

    packed = torch.stack([loss_of(each) for each in sides.batches(job, Device())()]).mean()
    model.set_attn_implementation("eager")
    source, alone = SyntheticPacks(job), []
    for tokens, answers in (example for number in range(4) for example in source.examples(number)):
        tokens = torch.from_numpy(tokens)
        losses = torch.nn.functional.cross_entropy(model(tokens[None]).logits[0, :-1], tokens[1:], reduction="none")
        alone.append(losses[answers[1:]])
    assert packed.item() == pytest.approx(torch.cat(alone).mean().item(), abs=1e-5)


def test_the_lora_row_counts_no_gradient_of_a_frozen_weight(monkeypatch):
    monkeypatch.syspath_prepend("scripts")
    from bench_peers import ROWS, judge

    row, found = ROWS["llama_8b_lora"], {"ours": {"": [{"time_s": 1.0}]}, "peft": {"": [{"time_s": 1.1}]}}
    ratio, tflops = judge(row, spec(f"{row.overrides} hardware=h100"), found, {"matmul_tflops": 1})["checks"]
    assert (ratio["value"], ratio["verdict"]) == (pytest.approx(1.1), "MISSED")
    assert tflops["value"] == pytest.approx(4 * 4096 * 30.0e9 / 1e12, rel=0.02)  # two thirds of pretraining's 45.0e9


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
@pytest.mark.parametrize(("name", "peer"), [("moe", "transformers"), ("dense_lora", "peft")])
def test_both_sides_train_the_same_model_and_the_ratio_is_of_their_rates(tmp_path, name, peer):
    # Compiling is left out, as it takes minutes.
    program = (
        "import sys; sys.path.insert(0, 'scripts'); import bench_peers;"
        "bench_peers.variants = lambda *_: ['eager']; sys.exit(bench_peers.main())"
    )
    run([sys.executable, "-c", program, name, "--rounds", "1", "--json", tmp_path / "peers.json", "--with", *SMALL])
    report = json.loads((tmp_path / "peers.json").read_text())
    row = report["rows"][name]
    (ours,), (theirs,) = (row["sides"][side]["eager"] for side in ("ours", peer))
    assert row["checks"][0]["value"] == pytest.approx(ours / theirs)
    assert (row["checks"][0]["target"], row["checks"][0]["verdict"]) == (None, "")
    assert report["ceilings"]["cpu"]["matmul_tflops"] > 0
