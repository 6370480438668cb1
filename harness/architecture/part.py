"""What every part declares, and the layer that parts make up."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from harness.architecture.kernels import Kernels
from harness.architecture.model import ModelSpec
from harness.architecture.weights import Weight


class CacheTensor(NamedTuple):
    """What serving keeps for one request."""

    shape: tuple[int, ...]
    format: Literal["kv_cache", "float32", "plain"]  # as `infer.kv_cache` says; fp32; or the job's dtype


class Activations(NamedTuple):
    """Bytes for each token, on one rank."""

    kept: dict[str, float]  # by tensor, from the forward pass to the backward pass, less the part's own norm
    working: float  # on top of those, at the height of the backward pass


@dataclass(frozen=True)
class Part:
    """A mixer or a feed-forward, with the norm before it."""

    model: ModelSpec

    # The settings that each kind of parallelism must divide.
    divided: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    # The kept tensors that each of Megatron's `recompute_modules` frees, or after "offloaded" its `offload_modules`.
    freed_by: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    @functools.cached_property
    def weights(self) -> dict[str, Weight]:
        return {weight.name: weight for weight in self.declare()}

    @functools.cached_property
    def gemms(self) -> list[Weight]:
        """The weights that a low precision quantizes."""
        return [weight for weight in self.weights.values() if weight.quantized]

    @functools.cached_property
    def routed(self) -> bool:
        """Whether it has routed experts."""
        return any(weight.experts for weight in self.gemms)

    def declare(self) -> Iterable[Weight]:
        raise NotImplementedError

    def features(self) -> Iterable[str]:
        """The names under which a backend says that it can run this."""
        raise NotImplementedError

    def activations(self, kernels: Kernels) -> Activations:
        raise NotImplementedError

    def buffers(self) -> Iterable[Weight]:
        """What a checkpoint holds for it, and gradients do not train. Parameter counts leave these out."""
        return ()

    def problems(self) -> Iterable[str]:
        """Why its settings do not hold together."""
        return ()

    def unquantized(self) -> Mapping[str, str]:
        """What stays in bf16 under a low precision, by module, and why."""
        return {}

    def other_multiply_adds(self, seq_len: int, causal: bool) -> int:
        """Those of a token's forward pass that involve no weight."""
        return 0

    def cache(self, positions: int) -> tuple[CacheTensor, ...]:
        return ()

    @property
    def kv_width(self) -> int:
        """The features of a token's keys and values, which context parallelism passes round, if it attends."""
        return 0

    @property
    def prefill_width(self) -> int:
        """The most values that a prompt's token has alive inside it."""
        return 0

    @property
    def elementwise_values(self) -> int:
        """The values that its other kernels read and write for a token, forward and backward. An estimate."""
        return 0

    @property
    def launches(self) -> Mapping[str, int]:
        """The kernels of both passes, by Megatron's `cuda_graph_modules`, without routed experts'. An estimate."""
        return {}


@dataclass(frozen=True, eq=False)
class Layer:
    """Each part adds its output to the residual stream. Equal layers of a model are one object."""

    mixer: Part | None
    feed_forward: Part | None

    @functools.cached_property
    def parts(self) -> dict[str, Part]:
        """By the name of each one's module, in the order in which they run."""
        slots = {"attention": self.mixer, "feed_forward": self.feed_forward}
        return {slot: part for slot, part in slots.items() if part}

    @functools.cached_property
    def weights(self) -> dict[str, Weight]:
        return {f"{slot}.{name}": weight for slot, part in self.parts.items() for name, weight in part.weights.items()}

    @functools.cached_property
    def gemms(self) -> list[Weight]:
        return [weight for part in self.parts.values() for weight in part.gemms]

    @functools.cached_property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights.values())

    @functools.cached_property
    def routed_parameters(self) -> int:
        return sum(weight.size for weight in self.weights.values() if weight.experts)

    def multiply_adds(self, seq_len: int, causal: bool) -> int:
        """Those that model FLOPs count, in one token's forward pass."""
        others = sum(part.other_multiply_adds(seq_len, causal) for part in self.parts.values())
        return others + self._gemm_multiply_adds

    @functools.cached_property
    def _gemm_multiply_adds(self) -> int:
        return sum(weight.active for weight in self.weights.values() if weight.in_flops)
