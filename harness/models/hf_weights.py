"""Starting values from a Hugging Face checkpoint. Only the rows asked for are read."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from harness.architecture.family import known_families
from harness.architecture.model import ModelSpec
from harness.architecture.weights import Weight
from harness.architecture.whole import architecture_of
from harness.config.errors import InputError, first_line
from harness.config.hub import hf_library


class Part(NamedTuple):
    """A checkpoint tensor that supplies some rows of one of our parameters."""

    name: str
    rows: int
    expert: int | None = None  # the index, where one tensor stacks all experts
    first: int = 0  # where these rows start in the tensor
    among: int | None = None  # the tensor's rows, where these are not all of them
    step: int = 1  # from one of these rows to the next
    transposed: bool = False  # the rows run along the tensor's last dimension


def _section_parts(weight: Weight, prefix: str, expert: int) -> Iterator[Part]:
    """Sections that have one source lie in it one after another, in each of the weight's groups."""
    for place, section in enumerate(weight.sections):
        together = [at for at, other in enumerate(weight.sections) if other.source == section.source]
        groups = weight.groups if len(together) > 1 else 1
        among = sum(weight.sections[at].size for at in together)
        before = sum(weight.sections[at].size for at in together if at < place)
        name = prefix + str(section.source).format(expert)
        for group in range(groups):
            yield Part(name, section.size // groups, first=(group * among + before) // groups, among=among)


def _transposed_parts(weight: Weight, name: str) -> Iterator[Part]:
    """The sections take turns along the last dimension."""
    for expert in range(weight.experts):
        for place, section in enumerate(weight.sections):
            yield Part(name, section.size, expert, place, weight.rows, len(weight.sections), bool(weight.columns))


class CheckpointWeights:
    def __init__(self, spec: ModelSpec, files: Sequence[Path]) -> None:
        self._spec, self._declared = spec, architecture_of(spec).weights() | architecture_of(spec).buffers()
        self._file_of: dict[str, Any] = {}
        safetensors = hf_library("safetensors")
        for path in files:
            try:
                opened = safetensors.safe_open(path, framework="pt")
            except (OSError, safetensors.SafetensorError) as error:
                raise InputError(f"model.source: cannot read {path}: {first_line(error)}.") from None
            self._file_of |= dict.fromkeys(opened.keys(), opened)

    def fill(self, name: str, rows: Tensor, first_row: int) -> None:
        start = 0
        for part in self._parts(name):
            low, high = max(start, first_row), min(start + part.rows, first_row + len(rows))
            if low < high:
                span = slice(part.first + (low - start) * part.step, part.first + (high - start - 1) * part.step + 1)
                stored = self._stored(part, tuple(rows.shape[1:]))
                if part.transposed:
                    values = stored[part.expert, :, span].T
                else:
                    values = stored[span if part.expert is None else (part.expert, span)]
                rows[low - first_row : high - first_row] = values[:: part.step].reshape(-1, *rows.shape[1:])
            start += part.rows

    def _stored(self, part: Part, row_shape: tuple[int, ...]) -> Any:
        if part.name not in self._file_of:
            raise InputError(f"model.source: the checkpoint has no {part.name}. model.weights=random does without it.")
        stored = self._file_of[part.name].get_slice(part.name)
        if part.name.endswith("conv1d.weight"):
            row_shape = (1, *row_shape)
        expected = [*([] if part.expert is None else [self._spec.experts]), part.among or part.rows, *row_shape]
        if part.transposed:
            expected[1:] = expected[:0:-1]
        if stored.get_shape() != expected:
            raise InputError(
                f"model.source: {part.name} has shape {stored.get_shape()}, but the model needs {expected}. "
                "model.weights=random does without the checkpoint."
            )
        return stored

    def _parts(self, name: str) -> list[Part]:
        weight, layer = self._declared.get(name), re.match(r"blocks\.(\d+)\.", name)
        if weight is None or name.startswith("mtp.") or not all(section.source for section in weight.sections):
            raise InputError(f"model.source: a checkpoint of this family has nothing for {name}.")
        prefix = f"model.layers.{layer[1]}." if layer else ""
        if sources := known_families()[self._spec.family].checkpoint_sources.get(
            name[layer.end() :] if layer else name
        ):
            sections = (rows._replace(source=source) for rows, source in zip(weight.sections, sources, strict=True))
            weight = dataclasses.replace(weight, sections=tuple(sections), groups=1)
        if weight.stacked_source and (stacked := self._spelled(prefix + weight.stacked_source)) in self._file_of:
            if known_families()[self._spec.family].transposed_experts:
                return list(_transposed_parts(weight, stacked))
            return [Part(stacked, weight.rows, expert) for expert in range(weight.experts)]
        parts = (part for expert in range(weight.experts or 1) for part in _section_parts(weight, prefix, expert))
        return [part._replace(name=self._spelled(part.name)) for part in parts]

    def _spelled(self, name: str) -> str:
        """As this checkpoint has it: a family's files may use older names than transformers' modules."""
        for usual, own in known_families()[self._spec.family].checkpoint_names.items():
            name = name if name in self._file_of else name.replace(usual, own)
        # A multimodal checkpoint has the text model under a prefix.
        nested = (name.replace("model.", "model.language_model.", 1), f"language_model.{name}")
        return next((each for each in (name, *nested) if each in self._file_of), name)
