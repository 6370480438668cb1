"""Made-up fine-tuning results on a GPU. None of these figures was measured."""

import copy
import dataclasses
import functools

from harness.config.compose import compose_spec
from tests.support.made_up_runs import trained

LORA, SFT = "llama3_70b_peft_8gpu_h100_fp8cs", "llama3_70b_sft_32gpu_h100_fp8cs"


@functools.cache
def recipe_spec(recipe, *overrides):
    return compose_spec([f"recipe={recipe}", *overrides])


def fine_tuned(number, rate, recipe=LORA, *, length=190.0, method=None, **settings):
    """`finetune__rank=8` sets finetune.rank."""
    config = copy.deepcopy(recipe_spec(recipe).to_dict())
    for key, value in settings.items():
        group, _, name = key.partition("__")
        (config[group] if name else config)[name or group] = value
    result = dataclasses.replace(trained(number, rate), workload="finetune", config=config, method=method or {})
    total = rate * config["gpus"]
    result.metrics |= {
        "tokens_per_s": total,
        "real_tokens_per_s": total * 0.98,
        "trained_tokens_per_s": total * 0.25,
        "packing_efficiency": 0.98,
        "trained_share": 0.25,
        "examples": 6000,
        "examples_cut": 7,
        "example_len_mean": length,
        "params_trainable": 23_592_960,
        "flops_per_token": 278 * 10**9,
    }
    return result
