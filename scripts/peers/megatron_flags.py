"""The command line on which pretrain_gpt.py builds the configs that our Megatron backend builds."""

import argparse
import dataclasses
import enum
from collections.abc import Iterator
from typing import Any

from harness.config.spec import Spec

# Nothing is saved, evaluated, logged or checked for NaN, as in our loop, and the collector never interrupts a step.
_AT_ITS_BEST = (
    "--eval-iters 0 --eval-interval 1000000 --log-interval 1000000 --train-iters 100000 --lr-decay-style constant "
    "--no-check-for-nan-in-loss-and-grad --rerun-mode disabled --manual-gc --no-create-attention-mask-in-dataloader "
    "--disable-gloo-process-groups --no-one-logger"
)
# The arguments that have another name than their config field.
_ARGUMENTS = {
    "num_moe_experts": "num_experts",
    "gated_linear_unit": "swiglu",
    "bucket_size": "ddp_bucket_size",
    "grad_reduce_in_fp32": "accumulate_allreduce_grads_in_fp32",
}
# Details of what is off on both sides: timers, serving, NCCL's expert dispatcher and hash routing.
_IDLE = ("barrier_with_L1_time", "inference_sampling_seed", "max_seq_length_per_sample", "hash_moe_vocab_size")
# Megatron-LM spells out what a config that leaves these at None does anyway.
_UNSET_MEANS = {
    "tensor_parallel_num_weight_shards": 1,
    "expert_tensor_parallel_num_weight_shards": 1,
    "tensor_parallel_num_sequence_shards": 1,
    "cp_comm_type": "p2p",
    "fp8_recipe": "delayed",
}


def command_line(spec: Spec, configs: tuple[Any, ...], parser: argparse.ArgumentParser) -> list[str]:
    model, train = spec.model, spec.train
    wanted = {_ARGUMENTS.get(name, name): value for config in configs for name, value in _settings(config).items()}
    wanted |= {
        "no_persist_layer_norm": not wanted["persist_layer_norm"],
        "seq_length": train.seq_len,
        "max_position_embeddings": max(train.seq_len, model.max_positions or 0),
        "micro_batch_size": train.micro_batch,
        "global_batch_size": train.global_batch,
        "seed": spec.seed,
        "mock_data": True,
        "tokenizer_type": "NullTokenizer",
        "vocab_size": model.vocab,
        "make_vocab_size_divisible_by": 1,
        "group_query_attention": model.kv_heads != model.heads,
        "untie_embeddings_and_output_weights": not model.tied_embeddings,
        "position_embedding_type": "rope" if model.position == "rope" else "learned_absolute",
        "rotary_base": int(model.rope_theta),
        "rotary_percent": model.rotary_fraction,
        "use_rope_scaling": model.rope_scaling_factor is not None,
        "rope_scaling_factor": model.rope_scaling_factor,
    }
    return [word for name, value in wanted.items() for word in _spelt(name, value, parser)] + _AT_ITS_BEST.split()


def differences(ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> dict[str, tuple[Any, Any]]:
    """Of the configs that each side really built, since Megatron-LM derives and overrides many arguments."""
    found = {}
    for our_config, their_config in zip(ours, theirs, strict=True):
        their_settings = _settings(their_config)
        for name, value in _settings(our_config).items():
            if name not in _IDLE and (value or None) != (their_settings.get(name) or None):  # off is None or False
                found[name] = value, their_settings.get(name)
    return found


def _settings(config: Any) -> dict[str, Any]:
    """Without the callbacks and initializers, which are made anew for each config."""
    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    values |= {name: meant for name, meant in _UNSET_MEANS.items() if values.get(name, meant) is None}
    return {name: value for name, value in values.items() if not callable(value) or name == "activation_func"}


def _spelt(name: str, value: Any, parser: argparse.ArgumentParser) -> Iterator[str]:
    """Many flags are not named after what they set, so the parser is asked."""
    if isinstance(value, enum.Enum):
        value = value.name
    if not isinstance(value, bool | int | float | str) or value == parser.get_default(name):
        return
    for action in parser._actions:
        if action.dest == name and (action.nargs != 0 or action.const == value):
            yield action.option_strings[0]
            yield from [str(value)] * (action.nargs != 0)
            return
