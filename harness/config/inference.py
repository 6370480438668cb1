"""Fills in and checks the settings of an inference job."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

from harness.architecture.whole import architecture_of
from harness.config.catalog import Values
from harness.config.errors import InputError
from harness.config.machine import find_launcher
from harness.config.spec import ModelSpec, ParallelSpec, Spec
from harness.config.support import loops_over_experts
from harness.config.traffic import MAX_REQUESTS as MAX_REQUESTS
from harness.config.traffic import resolve_traffic as resolve_traffic


def with_serving_ranks(values: Values, typed: Collection[str], here: bool) -> Values:
    """All the ranks serve one copy of the model, so `gpus` and `parallel.tp` are one number."""
    if values["backend"]["name"] == "megatron":
        raise InputError("workload=inference runs on backend=torch or te, not megatron.")
    if values["smoke"]:
        raise InputError("smoke=true is for training. For a quick inference run, use model=tiny.")
    tp, gpus = values["parallel"]["tp"], values["gpus"]
    if "parallel.tp" in typed and "gpus" in typed and gpus not in (None, tp):
        raise InputError(f"gpus={gpus} and parallel.tp={tp} must be equal: inference serves one copy of the model.")
    if "parallel.tp" in typed or (gpus is None and not (here and find_launcher())):
        return values | {"gpus": tp}
    return values


def with_traffic(spec: Spec, section: Values) -> Spec:
    infer = resolve_traffic(section)
    if section["cuda_graph"] is None:
        infer = dataclasses.replace(infer, cuda_graph=_why_no_graph(spec) is None)
    return dataclasses.replace(spec, infer=infer)


def check_inference(spec: Spec) -> None:
    model, infer, precision = spec.model, spec.infer, spec.precision
    for name, value in vars(spec.parallel).items():
        if name != "tp" and value != getattr(ParallelSpec(fsdp=False), name):
            raise InputError(f"parallel.{name} is for training. Inference splits a model by parallel.tp alone.")
    if problem := _tp_problem(model, spec.gpus):
        working = [tp for tp in range(1, model.heads + 1) if not _tp_problem(model, tp)]
        raise InputError(f"parallel.tp={spec.gpus} {problem}. Try {', '.join(map(str, working))}.")
    if precision.scaling == "delayed":
        raise InputError("precision=fp8ds takes its scales from earlier training steps. To serve, use fp8cs.")
    if precision.report_error:
        raise InputError("precision.report_error needs the unquantized weights, which only training keeps.")
    if infer.dataset and spec.data.path:
        raise InputError("infer.dataset and data.path both give the prompts. Set one.")
    if infer.prefill_chunk > infer.prefill_tokens:
        raise InputError(
            f"infer.prefill_chunk={infer.prefill_chunk} is more than the infer.prefill_tokens={infer.prefill_tokens} "
            f"of one pass. Try infer.prefill_tokens={infer.prefill_chunk}."
        )
    from_a_file = infer.dataset or infer.trace  # its lengths are checked once it has been read
    if model.position == "learned" and not from_a_file and infer.positions > (model.max_positions or 0):
        raise InputError(
            f"infer.input_len + output_len = {infer.positions} is past the {model.max_positions} positions of "
            f"{model.name}."
        )
    if infer.cuda_graph and (why := _why_no_graph(spec)):
        raise InputError(f"infer.cuda_graph=true cannot be captured: {why}. Try infer.cuda_graph=false.")
    if infer.tune_kernels and not (spec.device == "cuda" and spec.backend.name == "torch" and spec.train.compile):
        raise InputError("infer.tune_kernels would do nothing: it needs a GPU, backend=torch and train.compile=true.")
    if infer.kv_cache == "fp8" and spec.device == "cuda" and (spec.hardware.compute_capability or 0) < 8.9:
        raise InputError(f"infer.kv_cache=fp8 needs compute capability 8.9, which {spec.hardware.name} lacks.")


@functools.lru_cache(maxsize=256)
def rank_model(model: ModelSpec, tp: int) -> ModelSpec:
    """The part that one rank serves. Where there are more ranks than key heads, several keep a copy of one."""
    sizes: dict[str, Any] = {name: max(size // tp, 1) for name, size in architecture_of(model).divided("tp", "etp")}
    return dataclasses.replace(model, **sizes, mtp_layers=0)


def _tp_problem(model: ModelSpec, tp: int) -> str | None:
    for name, size in architecture_of(model).divided("tp", "etp"):
        if size % tp and name != "kv_heads":
            return f"does not divide model.{name}={size}"
        if size % tp and tp % size:
            return f"neither divides model.{name}={size} nor is a multiple of it"
    return None


def _why_no_graph(spec: Spec) -> str | None:
    if spec.device != "cuda":
        return "it needs a GPU"
    if loops_over_experts(spec) or (spec.model.experts and spec.backend.name == "te"):
        return f"in {spec.precision.name} on backend={spec.backend.name}, the host reads each expert's token count"
    if spec.precision.emulate and spec.model.experts:
        return "emulated experts run one by one"
    return None
