"""The core recipes with all their features and ranks, at full width and reduced depth."""

import pytest

from tests.support.megatron_recipes import CORE_RECIPES
from tests.support.programs import harness_json
from tests.support.specs import spec


@pytest.mark.parametrize("recipe", CORE_RECIPES)
def test_a_core_recipe_runs_on_its_last_stage(recipe):
    whole = spec(f"recipe={recipe}")
    vp = min(whole.parallel.vp, 2)
    layers = max(whole.parallel.pp * vp, whole.model.full_attention_interval)
    shallow = (f"model.layers={layers}", f"parallel.vp={vp}", "parallel.split=even")
    result = harness_json("rehearse", f"recipe={recipe}", *shallow, f"rehearse.ranks=[{whole.gpus - 1}]")
    metrics, method = result["metrics"], result["method"]
    assert metrics["fits"] and (metrics["quantized_gemms"] > 0) == whole.precision.quantized
    assert (method["megatron_layers"], method["attention_kernel"]) == ("transformer_engine", "cudnn")
    assert method.get("delta_rule_kernel") == ("fla" if "next" in recipe else None)
    flagship = whole.megatron.get("cuda_graph_impl") == "full_iteration"
    assert method.get("grouped_kernel") == ("cute_dsl" if flagship else None)
    assert "DeepEP's HybridEP" in method["rehearsal"]["stand_ins"]


def test_a_lora_recipe_runs_packs_through_a_middle_stage_with_two_gemms_for_each_frozen_weight():
    shallow = "model.layers=8", "parallel.vp=2", "train.global_batch=4", "rehearse.ranks=[2]"
    result = harness_json("rehearse", "recipe=llama3_70b_peft_8gpu_h100_fp8cs", *shallow)
    assert result["metrics"]["quantized_gemms"] == 2 * 4 * 2 * 4  # layers, linears, products, passes
    assert (result["method"]["attention_kernel"], result["method"]["quantize_once"]) == ("cudnn", True)
