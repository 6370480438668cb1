"""A whole model: its layers, the multi-token prediction layers after them, and the weights around them."""

import functools
from collections import Counter
from collections.abc import Iterator

from harness.architecture.family import known_families
from harness.architecture.model import ModelSpec
from harness.architecture.part import Layer, Part
from harness.architecture.parts.attention import Attention
from harness.architecture.weights import Rows, Weight, linear, norm


class Architecture:
    def __init__(self, model: ModelSpec) -> None:
        self.model = model
        family = known_families()[model.family]
        listed = family.layers(model)
        shared: dict[tuple[Part | None, Part | None], Layer] = {}
        self.layers = [shared.setdefault((layer.mixer, layer.feed_forward), layer) for layer in listed]
        self.counts = Counter(self.layers)  # of each kind of layer
        attending = Layer(Attention(model), self.layers[-1].feed_forward)
        self.mtp_layer = family.mtp_layer(model) if family.mtp_layer else attending
        self.mtp_copies = min(model.mtp_layers, 1) if family.repeats_mtp else model.mtp_layers  # of its weights

    @functools.cached_property
    def kinds(self) -> list[Layer]:
        """Each distinct layer that training runs."""
        return [*self.counts, *[self.mtp_layer] * bool(self.model.mtp_layers)]

    @functools.cached_property
    def parts(self) -> list[Part]:
        """Each distinct part that training runs."""
        return list(dict.fromkeys(part for layer in self.kinds for part in layer.parts.values()))

    @property
    def routed_layers(self) -> int:
        return sum(count for layer, count in self.counts.items() if layer.routed_parameters)

    @functools.cached_property
    def outer(self) -> dict[str, Weight]:
        """The embeddings, the last norm and the head. Their sources are whole names in a checkpoint."""
        model = self.model
        tables = {"embedding": Rows(model.vocab, "model.embed_tokens.weight")}
        if model.position == "learned":
            tables["positions"] = Rows(model.max_positions or 0, None)
        if not model.tied_embeddings:
            tables["head"] = Rows(model.vocab, "lm_head.weight")
        weights = [Weight(f"{name}.weight", (rows,), model.hidden) for name, rows in tables.items()]
        return {weight.name: weight for weight in (*weights, *norm("norm", model, "model.norm"))}

    @functools.cached_property
    def mtp_join(self) -> dict[str, Weight]:
        """What an MTP layer has besides its block. It shares the embedding and the head."""
        model = self.model
        weights = [weight for name in ("embedding_norm", "hidden_norm", "norm") for weight in norm(name, model, None)]
        weights += linear("projection", Rows(model.hidden, None), columns=2 * model.hidden)
        return {weight.name: weight for weight in weights}

    def weights(self) -> dict[str, Weight]:
        """Every parameter, by its name in the torch decoder."""
        found = dict(self.outer)
        for index, layer in enumerate(self.layers):
            found |= {f"blocks.{index}.{name}": weight for name, weight in layer.weights.items()}
        for index in range(self.mtp_copies):
            found |= {f"mtp.{index}.{name}": weight for name, weight in self.mtp_join.items()}
            found |= {f"mtp.{index}.block.{name}": weight for name, weight in self.mtp_layer.weights.items()}
        return found

    def buffers(self) -> dict[str, Weight]:
        """Those of the blocks, by their names in the torch decoder."""
        parts = (
            (f"blocks.{n}.{slot}", part) for n, each in enumerate(self.layers) for slot, part in each.parts.items()
        )
        return {f"{prefix}.{buffer.name}": buffer for prefix, part in parts for buffer in part.buffers()}

    def divided(self, *kinds_of_parallelism: str) -> Iterator[tuple[str, int]]:
        """The settings that the ranks of those kinds share out, with their values."""
        for kind in kinds_of_parallelism:
            names = dict.fromkeys(name for part in self.parts for name in part.divided.get(kind, ()))
            yield from ((name, size) for name in names if (size := getattr(self.model, name)))

    def features(self) -> list[str]:
        """All that a backend must have to run it."""
        found = [feature for part in self.parts for feature in part.features()]
        others = {
            "multi-token prediction": self.model.mtp_layers,
            "zero-centered norm": self.model.zero_centered_norm,
            "YaRN on a part of each head": self.model.uses_yarn and self.model.rotary_fraction < 1,
            "LongRoPE": self.model.rope_scaling == "longrope" and self.model.rope_scaling_factor,
            "layer pattern": self.model.layer_pattern,
            "layer of one part": not self.model.layer_pattern and any(len(layer.parts) < 2 for layer in self.counts),
            "mix of feed-forwards": len({layer.feed_forward for layer in self.counts} - {None}) > 1,
        }
        return list(dict.fromkeys([*found, *(name for name, present in others.items() if present)]))


@functools.lru_cache(maxsize=256)
def architecture_of(model: ModelSpec) -> Architecture:
    return Architecture(model)
