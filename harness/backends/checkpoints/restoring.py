"""Loads one checkpoint, but only after every rank has found its part whole."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.backends.checkpoints import dcp
from harness.backends.checkpoints.files import Manifest, Unusable
from harness.backends.checkpoints.pieces import State
from harness.backends.checkpoints.team import Team
from harness.config.errors import InputError, first_line
from harness.config.spec import ModelSpec
from harness.config.stored import section_defaults


def spares_folder(rank: int) -> str:
    return f"spares_{rank}"


class Restoring:
    def __init__(self, folder: Path, state: State, team: Team, neighbours: list[int]) -> None:
        self._folder, self._state, self._team, self._neighbours = folder, state, team, neighbours
        self._readings: dict[str, dcp.Reading] = {}  # by the prefix of their files
        self._afresh: set[str] = set()

    def load(self, backend: str, model: dict[str, Any]) -> tuple[int, list[str]]:
        """Gives the step, and what the checkpoint did not hold. On Unusable, nothing has changed on any rank."""
        needs = self._on_all(lambda: self._plan(backend, model))
        self._on_all(lambda: self._verify(needs))
        afresh = self._team.each(self._read)
        self._finish()
        return self._manifest.step, sorted(set().union(*afresh))

    def _on_all(self, check: Callable[[], Any]) -> list[Any]:
        def checked() -> tuple[Any, str | None]:
            try:
                return check(), None
            except Unusable as error:
                return None, str(error)
            except OSError as error:
                return None, f"{Path(error.filename or 'a file').name}: {error.strerror or first_line(error)}"

        outcomes = self._team.each(checked)
        for rank, (_, problem) in enumerate(outcomes):
            if problem:
                raise Unusable(f"{problem} (rank {rank})" if self._team.size > 1 else problem)
        return [value for value, _ in outcomes]

    def _plan(self, backend: str, model: dict[str, Any]) -> set[str]:
        self._manifest = manifest = Manifest.read(self._folder)
        _require_same(self._folder, manifest, backend, model)
        main, prefix = self._open(""), f"{spares_folder(self._team.rank)}/"
        has_spares = prefix + dcp.INDEX in manifest.files and (self._folder / prefix).is_dir()
        spares = self._open(prefix) if has_spares else None
        pieces, self._finish = self._state.loading()
        for piece in pieces:
            if not piece.tensor.numel():
                continue
            if spares and spares.holds(spare := dcp.as_spare(piece)):
                spares.add(spare)
            elif main.holds(piece):
                main.add(piece)
            elif piece.optional:
                self._afresh.add(piece.optional)
            else:
                raise InputError(f"{self._folder} is of another model: it has no {piece.key} of shape {piece.whole}.")
        needed = {prefix + name for prefix, reading in self._readings.items() for name in reading.files()}
        for name in sorted(needed):
            (self._folder / name).stat()
        return needed

    def _open(self, prefix: str) -> dcp.Reading:
        self._manifest.verify(self._folder, prefix + dcp.INDEX)
        self._readings[prefix] = dcp.Reading(self._folder / prefix)
        return self._readings[prefix]

    def _verify(self, needs: list[set[str]]) -> None:
        """Of the ranks that read a file from one disk, the least busy checks it."""
        counts = dict.fromkeys(self._neighbours, 0)
        readers: dict[str, list[int]] = {}
        for rank in self._neighbours:
            for name in needs[rank]:
                readers.setdefault(name, []).append(rank)
        for name in sorted(readers, key=lambda name: (len(readers[name]), name)):
            checker = min(readers[name], key=counts.__getitem__)
            counts[checker] += 1
            if checker == self._team.rank:
                self._manifest.verify(self._folder, name)

    def _read(self) -> set[str]:
        for reading in self._readings.values():
            reading.load()
        return self._afresh


def _require_same(folder: Path, manifest: Manifest, backend: str, model: dict[str, Any]) -> None:
    if manifest.backend != backend:
        raise InputError(f"{folder} was saved by backend={manifest.backend}, but this run has backend={backend}.")
    saved_model = section_defaults(ModelSpec) | manifest.model
    for name, value in model.items():
        if (saved := saved_model.get(name, value)) != value:
            raise InputError(f"{folder} is of another model: it has model.{name}={saved}, and this run {value}.")
