"""The parts of a model that each backend has. A model that needs another is refused by name."""

from harness.architecture.whole import architecture_of
from harness.config.errors import InputError
from harness.config.spec import Spec

_TE = {"attention", "sliding window", "attention sinks", "MLP", "routed experts"}
_MEGATRON = _TE | {
    "attention output gate", "gated DeltaNet", "shared expert", "multi-token prediction", "zero-centered norm",
}  # fmt: skip
_TORCH = _MEGATRON | {"layer of one part", "mix of feed-forwards"}
PARTS = {"torch": _TORCH, "te": _TE | {"mix of feed-forwards"}, "megatron": _MEGATRON}


def check_backend_parts(spec: Spec) -> None:
    needed, backend = architecture_of(spec.model).features(), spec.backend.name
    if lacking := [feature for feature in needed if feature not in PARTS[backend]]:
        able = [name for name, parts in PARTS.items() if parts.issuperset(needed)]
        way_out = f" Try backend={' or '.join(able)}." if able else ""
        raise InputError(f"backend={backend} has no {', '.join(lacking)}, which {spec.model.name} needs.{way_out}")
