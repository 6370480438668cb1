"""Fills in and checks the settings of fine-tuning."""

import dataclasses
from collections.abc import Collection

from harness.architecture.lora import possible_targets
from harness.architecture.whole import architecture_of
from harness.config.errors import InputError
from harness.config.spec import LORA_ONLY, SYNTHETIC_ONLY, FinetuneSpec, Spec

LORA_LR = 1e-4  # Megatron-Bridge's. A rate that suits all the weights would hardly move adapters
MIN_EXAMPLE_LEN = 2  # a token of prompt, and one of answer
MAX_PACK_LEN, MAX_EXAMPLES_A_PACK = 2**22, 2**14
_LONGEST_EXAMPLES_A_PACK = 8
_LATENT_QKV = ("q_down", "q_up", "kv_down", "kv_up")


def with_finetuning(spec: Spec, typed: Collection[str]) -> Spec:
    """It follows `smoke`, which changes the model and the length of a pack."""
    finetune, seq_len = spec.finetune, spec.train.seq_len
    _refuse_idle(spec, typed)
    example_len = finetune.example_len
    if spec.smoke and "finetune.example_len" not in typed and (example_len or 0) > seq_len:
        example_len = None
    default_len = max(seq_len // _LONGEST_EXAMPLES_A_PACK, MIN_EXAMPLE_LEN)
    resolved = dataclasses.replace(
        finetune,
        example_len=None if spec.data.path else example_len or default_len,
        targets=_targets(spec, "finetune.targets" in typed) if spec.uses_lora else (),
    )
    return dataclasses.replace(spec, finetune=resolved)


def shortest_example(finetune: FinetuneSpec) -> int:
    """Of the synthetic ones."""
    return max(round((finetune.example_len or 0) * (1 - finetune.example_spread)), MIN_EXAMPLE_LEN)


def check_finetuning(spec: Spec) -> None:
    finetune, seq_len = spec.finetune, spec.train.seq_len
    for name, length in (("train.seq_len", seq_len), ("finetune.example_len", finetune.example_len)):
        if length is not None and length < MIN_EXAMPLE_LEN:
            raise InputError(f"{name}={length} has no room for a prompt and an answer. Try {MIN_EXAMPLE_LEN} or more.")
    if seq_len > MAX_PACK_LEN:
        raise InputError(f"train.seq_len={seq_len} is past the limit of {MAX_PACK_LEN:,} tokens a pack.")
    if finetune.example_len and seq_len > MAX_EXAMPLES_A_PACK * finetune.example_len:
        raise InputError(
            f"finetune.example_len={finetune.example_len} would put over {MAX_EXAMPLES_A_PACK:,} examples in a pack of "
            f"{seq_len:,} tokens. Raise it, or lower train.seq_len."
        )
    if spec.backend.name == "torch" and spec.train.attention == "cudnn":
        raise InputError("train.attention=cudnn takes no packed examples on backend=torch. Try flash, or backend=te.")
    if spec.backend.name == "torch" and spec.train.attention == "flash" and spec.model.attention_sinks:
        raise InputError("train.attention=flash has no attention sinks. Try train.attention=auto.")


def _targets(spec: Spec, typed: bool) -> tuple[str, ...]:
    """In the model's order, so that two spellings of one job are equal."""
    asked, possible = spec.finetune.targets, possible_targets(spec.model)
    choices = f"Try [all], or some of [{','.join(possible)}]."
    if not asked and not typed:
        asked = tuple(name for name in ("qkv", *_LATENT_QKV) if name in possible)
    if not asked:
        raise InputError(f"finetune.targets leaves nothing of {spec.model.name} to train. {choices}")
    for name in asked:
        if name not in (*possible, "all"):
            experts = " Routed experts take no adapter." if architecture_of(spec.model).routed_layers else ""
            raise InputError(f"finetune.targets: {spec.model.name} has no GEMM named {name[:40]!r}.{experts} {choices}")
    return tuple(name for name in possible if name in asked or "all" in asked)


def _refuse_idle(spec: Spec, typed: Collection[str]) -> None:
    reasons = {} if spec.uses_lora else dict.fromkeys(LORA_ONLY, "it needs finetune.method=lora")
    if spec.data.path:
        reasons |= dict.fromkeys(SYNTHETIC_ONLY, "the examples of data.path have lengths of their own")
    else:
        reasons |= dict.fromkeys(("prompt_key", "answer_key"), "it needs data.path")
    for name, why in reasons.items():
        if f"finetune.{name}" in typed:
            raise InputError(f"finetune.{name} would do nothing: {why}.")
