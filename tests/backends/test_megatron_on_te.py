"""Megatron-Core's Transformer Engine layers, as a GPU job would build them."""

import json
import sys

import pytest

from tests.support.megatron_on_te import LORA, adapters_under_way
from tests.support.programs import run
from tests.support.specs import spec
from tests.support.te_jobs import RECIPES
from tests.support.training import train

pytestmark = pytest.mark.slow


def in_own_process(name):
    return json.loads(run([sys.executable, "-m", "tests.support.megatron_on_te", name]).stdout.splitlines()[-1])


def test_each_precision_reaches_its_recipe_and_every_product_is_counted():
    seen = in_own_process("quantized_passes")
    every_product = 2 * (2 + 2 * 8) * 3  # layers, linears with 8 experts, products
    expected = {"bf16": 0, "fp8cs precision.last_layers_bf16=1": every_product // 2}
    assert {name: run["products"] for name, run in seen.items()} == expected | dict.fromkeys(RECIPES, every_product)
    assert all(run["same_recipe"] for run in seen.values())
    assert all(0 < abs(seen[name]["loss"] - seen["bf16"]["loss"]) < 0.01 for name in RECIPES)


@pytest.fixture(scope="module")
def finetuning():
    return in_own_process("finetuning")


def test_adapters_on_transformer_engines_layers_get_the_gradients_of_our_models(finetuning):
    with adapters_under_way():
        ours = train(spec(LORA), steps=1)[0].tolist()
    for precision, run_ in finetuning["lora"].items():
        assert run_["curve"] == pytest.approx(ours, rel=0.005 if precision == "bf16" else 0.05), precision


def test_frozen_weights_are_stored_quantized_at_a_fitting_scale_and_take_two_gemms(finetuning):
    seen, products = finetuning["lora"], 2 * 4 * 2  # layers, linears, products
    assert [run_["proof"] for run_ in seen.values()] == [[0, False], [products, True], [products, True]]
    assert all(0.02 < seen[precision]["error"] < 0.029 for precision in ("fp8ds", "fp8mx"))


def test_context_parallel_ranks_share_each_example_as_megatrons_rope_expects(finetuning):
    parts = finetuning["context"]
    assert sorted(parts[0]["places"] + parts[1]["places"]) == list(range(24))
    assert all(part["ours"] == part["theirs"] for part in parts)


def test_fsdp_leaves_the_gradients_where_the_optimizer_reads_them():
    assert in_own_process("fsdp_gradients") == [[True, True], [False, False]]


def test_only_a_cpu_runs_eagerly_and_a_capture_cannot_wipe_the_weights_staged_for_gathering():
    assert in_own_process("step_order") == ["clear", "force_eager", "capture", "clear", "default"]


def test_transformer_engines_graphs_run_on_a_side_stream_from_before_the_model_is_built():
    assert in_own_process("side_streams") == {"none": 0, "transformer_engine": 1}


def test_context_parallel_ranks_hold_the_pieces_that_megatrons_rope_gives_them():
    assert in_own_process("context_parts") == [[[0, 1, 6, 7]] * 2, [[2, 3, 4, 5]] * 2]
