"""The `rehearse.` settings, which are no part of a job's Spec, and the jobs that cannot be rehearsed."""

from dataclasses import dataclass

from harness.config.errors import InputError
from harness.config.megatron import megatron_settings
from harness.config.spec import Spec

DEFAULT_HARDWARE = "h100"


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    ranks: tuple[str, ...] = ()  # by default the first rank of the first, the last and the fullest pipeline stage
    micro_batches: int | None = None  # by default as few as give the true peak


def check_rehearsable(spec: Spec) -> None:
    stood_in_dispatcher(spec)
    for name in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        if name in spec.env:
            raise InputError(f"env.{name} would displace the null GPU. For a rehearsal, export it in the shell.")


def stood_in_dispatcher(spec: Spec) -> str | None:
    """Megatron's, if the job has one. It raises for one that has no stand-in."""
    if spec.backend.name != "megatron" or not spec.model.experts:
        return None
    settings = megatron_settings(spec)
    dispatcher = settings.get("moe_token_dispatcher_type", "alltoall")
    if dispatcher == "flex":
        dispatcher = settings.get("moe_flex_dispatcher_backend", "deepep")
    if dispatcher not in ("alltoall", "hybridep"):
        raise InputError(
            f"the {dispatcher} dispatcher sizes its tensors by values that the null GPU does not have. "
            "Rehearse with megatron.moe_token_dispatcher_type=alltoall."
        )
    return dispatcher
