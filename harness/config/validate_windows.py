"""Refuses attention settings under which no kernel computes a model's sliding window or its sinks."""

from collections.abc import Iterator

from harness.architecture.parts.windowed_attention import WindowedAttention
from harness.architecture.whole import architecture_of
from harness.config.errors import InputError
from harness.config.megatron import megatron_settings
from harness.config.spec import Spec

_NARROWEST_FLEX_HEAD = 16


def check_windows(spec: Spec) -> None:
    if problem := next(_problems(spec), None):
        raise InputError(problem)


def _problems(spec: Spec) -> Iterator[str]:
    model, asked = spec.model, spec.train.attention
    length = spec.infer.input_len if spec.serves else spec.train.seq_len
    parts = [part for part in architecture_of(model).parts if isinstance(part, WindowedAttention)]
    ours = spec.backend.name == "torch" or spec.serves
    if ours and spec.device == "cuda" and not all(part.is_causal_attention(length) for part in parts):
        if asked != "auto":
            yield f"train.attention={asked}: a sliding window or sinks run on FlexAttention. Try train.attention=auto."
        if model.head_dim < _NARROWEST_FLEX_HEAD:
            yield f"FlexAttention needs model.head_dim={model.head_dim} to be at least {_NARROWEST_FLEX_HEAD}."
    if model.attention_sinks and asked == "flash":
        yield "train.attention=flash: Transformer Engine has attention sinks in cuDNN alone. Try train.attention=cudnn."
    if spec.backend.name == "megatron":
        softmax = spec.megatron.get("softmax_type")
        if softmax and (softmax == "learnable") != model.attention_sinks:
            yield f"megatron.softmax_type={softmax} would add or drop weights. It is set through model.attention_sinks."


def context_parallel_problems(spec: Spec) -> Iterator[str]:
    """These are Transformer Engine's rules."""
    if spec.parallel.cp == 1 or not any(isinstance(p, WindowedAttention) for p in architecture_of(spec.model).parts):
        return
    model, parallel, way = spec.model, spec.parallel, megatron_settings(spec)["cp_comm_type"]
    able = ["a2a"] if model.attention_sinks else ["a2a", "all_gather"]
    if unable := [each for each in (way if isinstance(way, list) else [way]) if each not in able]:
        lacking = "attention sinks" if model.attention_sinks else "sliding window"
        yield f"megatron.cp_comm_type={unable[0]} has no {lacking}. Try {' or '.join(able)}."
    if "a2a" in way and model.kv_heads % (parallel.tp * parallel.cp):
        other = "" if model.attention_sinks else ", or try megatron.cp_comm_type=all_gather"
        yield (
            f"megatron.cp_comm_type=a2a deals out heads, so parallel.tp={parallel.tp} x cp={parallel.cp} must divide "
            f"model.kv_heads={model.kv_heads}. Lower them{other}."
        )
