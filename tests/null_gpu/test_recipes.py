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
