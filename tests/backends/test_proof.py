"""A run that is labelled FP8 must not have run in bf16."""

import pytest
import torch

from harness.config.errors import InputError
from harness.precision.linear import QuantizedLinear
from tests.support.programs import HARNESS, harness_json, run
from tests.support.specs import spec
from tests.support.training import QUICK, train, trainer_and_loader

LOW = ["fp8cs", "fp8ds", "fp8row", "fp8block", "fp8mx", "nvfp4"]


def observed(overrides):
    trainer, loader = trainer_and_loader(spec(f"{QUICK} {overrides}"))
    return trainer.observe(loader.next())


@pytest.mark.parametrize("precision", LOW)
def test_every_product_is_seen_and_the_loss_follows_bf16s(precision):
    readings, _ = observed(f"precision={precision}")
    assert readings["quantized_gemms"] == 2 * 2 * 4 * 3  # passes, layers, linears, products
    low, bf16 = (train(spec(f"model=tiny_moe {QUICK} precision={name}"))[:, 0] for name in (precision, "bf16"))
    assert (low != bf16).all() and low[-1] < low[0]
    torch.testing.assert_close(low, bf16, rtol=0.02, atol=0)


def test_bf16_has_none():
    assert observed("precision=bf16")[0] == {"quantized_gemms": 0, "quantized_flops_share": 0}


def test_layers_that_stay_out_are_named_and_lower_the_share():
    readings, method = observed(
        "precision=fp8cs model.layers=4 precision.first_layers_bf16=1 precision.last_layers_bf16=2"
    )
    layer, scores, head = 128 * (256 + 128 + 3 * 384), 128 * 32, 128 * 512
    assert readings == {"quantized_gemms": 2 * 4 * 3, "quantized_flops_share": layer / (4 * (layer + scores) + head)}
    assert [name for name in method["unquantized"] if name[-1].isdigit()] == ["blocks.0", "blocks.2", "blocks.3"]


@pytest.mark.parametrize(("skipped", "seen"), [(lambda layer: True, 0), (lambda layer: len(layer.weight) == 256, 36)])
def test_layers_that_quietly_run_in_bf16_fail_the_run(monkeypatch, skipped, seen):  # LLaMA-Factory 9500, TRL 3860
    honest = QuantizedLinear.forward
    monkeypatch.setattr(
        QuantizedLinear, "forward", lambda own, x: x @ own.weight.to(x).T if skipped(own) else honest(own, x)
    )
    with pytest.raises(InputError, match=f"calls for 48 quantized GEMMs a step, but {seen} were seen"):
        observed("precision=fp8cs")


def test_precisions_start_from_the_same_weights():
    first, second = (trainer_and_loader(spec(f"model=tiny_moe precision={name}"))[0] for name in ("fp32", "nvfp4"))
    assert all(map(torch.equal, first.weights.parameters, second.weights.parameters))


@pytest.mark.parametrize(("precision", "least", "most"), [("fp8mx", 26, 36), ("nvfp4", 15, 28)])
def test_each_layers_error_is_reported_in_decibels(precision, least, most):
    errors = observed(f"model=tiny_moe precision={precision} precision.report_error=true")[0]["quantization_snr_db"]
    assert len(errors) == 8 and all(least < value < most for value in errors.values()), errors


@pytest.mark.slow
def test_a_sweep_ends_with_the_table_against_bf16():
    table = run([*HARNESS, "run", "-m", "precision=bf16,fp8cs,fp8mx", "train.steps=4", QUICK]).stdout
    real, emulated = (row.split() for row in table.partition("Against bf16")[2].splitlines()[2:])
    assert real[3].endswith("x") and emulated[3] == "-" and "emulated" in emulated[-1] and emulated[6].endswith("%")
    assert [result["config"]["precision"]["name"] for result in harness_json("list", "flags=emulated")] == ["fp8mx"]
