"""The parts of a model that each backend has. A model that needs another is refused by name."""

from harness.architecture.whole import architecture_of
from harness.config.errors import InputError
from harness.config.spec import Spec

_EVERY_BACKEND = {
    "attention", "MLP", "routed experts", "swiglu activation", "gelu activation", "mix of feed-forwards",
    "balancing bias", "sliding window", "attention sinks", "clamped_quick_geglu activation", "biased experts",
}  # fmt: skip
_TORCH_AND_MEGATRON = _EVERY_BACKEND | {
    "attention output gate", "gated DeltaNet", "shared expert", "multi-token prediction", "zero-centered norm",
    "squared_relu activation", "clamped activation in a dense MLP", "latent experts", "latent attention", "Mamba-2",
    "layer pattern",
}  # fmt: skip
_NOT_ON_MEGATRON = {
    "LongRoPE", "layer of one part", "YaRN on a part of each head", "balancing bias on softmax scores",
    "free choice of norm_topk_prob on sigmoid scores", "free choice of router_group_scores",
}  # fmt: skip
PARTS = {
    "torch": _TORCH_AND_MEGATRON | _NOT_ON_MEGATRON,
    "te": _EVERY_BACKEND | {"LongRoPE"},
    "megatron": _TORCH_AND_MEGATRON,
}
_NOT_SERVED = {"Mamba-2"}


def check_servable(spec: Spec) -> None:
    """For a job that is to run. A plan needs only the bytes that the parts declare."""
    if spec.serves and (lacking := sorted(_NOT_SERVED.intersection(architecture_of(spec.model).features()))):
        raise InputError(
            f"inference in process has no {', '.join(lacking)}, which {spec.model.name} needs. Measure a server with "
            "infer.endpoint=URL, or see its memory and bounds with `harness plan`."
        )


def check_backend_parts(spec: Spec) -> None:
    needed, backend = architecture_of(spec.model).features(), spec.backend.name
    if lacking := [feature for feature in needed if feature not in PARTS[backend]]:
        able = [name for name, parts in PARTS.items() if parts.issuperset(needed)]
        way_out = f" Try backend={' or '.join(able)}." if able else ""
        raise InputError(f"backend={backend} has no {', '.join(lacking)}, which {spec.model.name} needs.{way_out}")
