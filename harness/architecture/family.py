"""What a family's file gives, and the families that there are."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from harness.architecture import families
from harness.architecture.hf import HfConfig, Settings
from harness.architecture.model import ModelSpec
from harness.architecture.part import Layer, Part
from harness.architecture.parts.experts import Experts
from harness.architecture.parts.mlp import Mlp
from harness.architecture.parts.windowed_attention import attention_with


def one_feed_forward(model: ModelSpec) -> Part:
    return Experts(model) if model.experts else Mlp(model, model.ffn or 0)


def one_feed_forward_problems(model: ModelSpec) -> Iterator[str]:
    """The check of a family whose layers all have `one_feed_forward`."""
    if not model.experts and (model.ffn is None or model.top_k or model.expert_ffn):
        yield "model: a dense model needs ffn; top_k and expert_ffn need experts."
    if model.experts and model.ffn:
        yield "model: experts take their width from expert_ffn, not ffn."


def uniform_layers(model: ModelSpec) -> list[Layer]:
    return [Layer(attention_with(model, model.sliding_window), one_feed_forward(model))] * model.layers


@dataclass(frozen=True, kw_only=True)
class Family:
    layers: Callable[[ModelSpec], Sequence[Layer]]
    problems: Callable[[ModelSpec], Iterable[str]]  # beyond those that each part finds in itself
    repeats_mtp: bool = False  # whether `model.mtp_layers` counts passes through one MTP layer
    read_config: Callable[[HfConfig], Settings] | None = None
    mtp_layer: Callable[[ModelSpec], Layer] | None = None  # by default attention, and the last layer's feed-forward
    own_settings: tuple[str, ...] = ()  # a family that does not list one of these must leave it at its default
    checkpoint_names: Mapping[str, str] = field(default_factory=dict)  # other spellings of pieces of names
    # The tensor of each section of a weight, where its checkpoints fuse or split it otherwise than the part declares.
    checkpoint_sources: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    transposed_experts: bool = False  # its checkpoints stack them as [expert, input, output], gate and up by turns
    other_model_types: tuple[str, ...] = ()  # in a config.json that it reads
    tiny: str | None = None  # its model for smoke runs, if not tiny or tiny_moe


@functools.cache
def known_families() -> dict[str, Family]:
    names = sorted(module.name for module in pkgutil.iter_modules(families.__path__))
    return {name: importlib.import_module(f"{families.__name__}.{name}").FAMILY for name in names}
