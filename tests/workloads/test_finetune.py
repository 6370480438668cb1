"""Whole runs, whose counts are worked out again from the batches that the loader gives."""

import pytest
import torch

from harness.estimate.flops import flops_per_token, gemm_flops_per_token
from harness.measure.summary import training_metrics
from harness.metrics.readings import Missing
from harness.workloads.table import workload_of
from tests.support.programs import harness_json
from tests.support.specs import spec
from tests.support.training import train, trainer_and_loader

JOB = (
    "finetune.method=lora precision=fp8cs train.seq_len=64 train.steps=5 train.warmup=2 train.micro_batch=1 "
    "train.global_batch=4 finetune.example_len=80"
)


def test_a_run_on_two_ranks_counts_the_packs_of_its_measured_window(tmp_path):
    result, job = harness_json("run", *JOB.split(), "gpus=2", f"store={tmp_path}"), spec(JOB)
    metrics, loader = result["metrics"], trainer_and_loader(job)[1]
    window = [loader.next() for _ in range(5)][2:]
    lengths = [len(each.tokens) for row in range(2 * 4, 5 * 4) for each in loader.source.examples(row)]
    assert (result["status"], result["workload"]) == ("ok", "finetune")
    assert set(workload_of(result["config"]).headline) <= set(metrics)
    assert metrics["tokens_per_s"] * metrics["window_s"] == pytest.approx(3 * 4 * 64)
    assert metrics["real_tokens_per_s"] * metrics["window_s"] == pytest.approx(sum(lengths))
    trained = sum(batch.loss_mask.count_nonzero() for batch in window)
    assert metrics["trained_tokens_per_s"] * metrics["window_s"] == pytest.approx(trained.item())
    assert metrics["examples"] == len(lengths) > lengths.count(64) >= metrics["examples_cut"] > 0
    assert metrics["packing_efficiency"] == sum(lengths) / (3 * 4 * 64) < 1

    model = job.model
    weights = gemm_flops_per_token(model) * 2 / 3 + 6 * metrics["params_trainable"]
    attention = 6 * model.layers * model.query_width * sum(length**2 for length in lengths)
    assert metrics["flops_per_token"] == round((weights * sum(lengths) + attention) / (3 * 4 * 64))
    assert metrics["flops_per_token"] < 0.7 * flops_per_token(model, 64)
    quantized = (gemm_flops_per_token(model) * 2 / 3 - 4 * model.hidden * model.vocab) * metrics["packing_efficiency"]
    assert metrics["quantized_flops_share"] == pytest.approx(quantized / metrics["flops_per_token"])
    assert metrics["losses"] == pytest.approx(train(job, steps=5)[:, 0].tolist(), rel=1e-3)


def test_a_run_whose_ranks_died_has_no_flops_rather_than_pretrainings():
    metrics = training_metrics(spec(JOB), steps=[], ranks=[])
    assert all(isinstance(metrics[name], Missing) for name in ("flops_per_token", "mfu", "trained_tokens_per_s"))


@pytest.mark.parametrize(("model", "kernel"), [("tiny_oss", "plain"), ("tiny_nemotron model.layers=1", None)])
def test_the_attention_kernel_is_named_only_if_a_layer_attends(model, kernel):
    trainer, loader = trainer_and_loader(spec(f"workload=finetune train.seq_len=16 model.mtp_layers=0 model={model}"))
    assert trainer.observe(loader.next())[1]["attention_kernel"] == kernel


def test_compiled_blocks_take_every_pack_without_compiling_again(monkeypatch):
    real_compile, graphs = torch.compile, []

    def counted(function, **options):
        options.pop("options", None)
        return real_compile(function, backend=lambda graph, _: graphs.append(graph) or graph, **options)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", counted)
    job = "finetune.method=lora train.seq_len=64 finetune.example_len=30"
    torch.testing.assert_close(train(spec(f"{job} train.compile=true"), steps=6), train(spec(job), steps=6))
    assert len(graphs) == 2  # a block, and the loss
    torch.compiler.reset()
