"""Megatron-Core's Transformer Engine layers, as a GPU job would build them."""

import json
import sys

import pytest

from tests.support.programs import run
from tests.support.te_jobs import RECIPES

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


def test_fsdp_leaves_the_gradients_where_the_optimizer_reads_them():
    assert in_own_process("fsdp_gradients") == [[True, True], [False, False]]


def test_only_a_cpu_runs_eagerly_and_a_capture_cannot_wipe_the_weights_staged_for_gathering():
    assert in_own_process("step_order") == ["clear", "force_eager", "capture", "clear", "default"]


def test_transformer_engines_graphs_run_on_a_side_stream_from_before_the_model_is_built():
    assert in_own_process("side_streams") == {"none": 0, "transformer_engine": 1}


def test_context_parallel_ranks_hold_the_pieces_that_megatrons_rope_gives_them():
    assert in_own_process("context_parts") == [[[0, 1, 6, 7]] * 2, [[2, 3, 4, 5]] * 2]
