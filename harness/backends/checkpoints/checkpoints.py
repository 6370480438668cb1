"""When and where a checkpoint is written, and which one is restored."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from harness.backends.checkpoints import dcp
from harness.backends.checkpoints.decoder_state import DecoderState
from harness.backends.checkpoints.files import MANIFEST, Manifest, Sums, Unusable, copy_file, write_file
from harness.backends.checkpoints.pieces import Piece, Staging, State
from harness.backends.checkpoints.restoring import Restoring, spares_folder
from harness.backends.checkpoints.team import Background, Team
from harness.backends.checkpoints.tier import Tier, new_name, step_of
from harness.config.errors import InputError
from harness.config.spec import ModelSpec, Spec, plain_values

_NOT_THE_MODEL = ("name", "source", "revision", "weights", "proxy", "aux_loss_coeff", "mtp_loss_scale")


class Restored(NamedTuple):
    step: int
    tier: str | None
    skipped: list[str]


class Checkpoints:
    """Every rank calls every method, from its main thread.

    `on_saved(step, tier, bytes)` is called on rank 0 once a checkpoint is committed, and `before_commit(step)` on every
    rank between writing and committing. Either may be called from another thread.
    """

    def __init__(
        self,
        spec: Spec,
        trainer: Any,
        run_folder: Path,
        on_saved: Callable[[int, str, int], None],
        before_commit: Callable[[int], None],
    ) -> None:
        self.afresh: list[str] = []  # what the restored checkpoint did not hold for this layout or precision
        self._settings = settings = spec.checkpoint
        self._backend, self._model = spec.backend.name, _architecture(spec.model)
        self._on_saved, self._before_commit = on_saved, before_commit
        self._state, self._extra_files = _state_of(spec, trainer)
        on_gpu = trainer.device.torch.type == "cuda"
        self._staging = Staging(trainer.device.torch) if settings.asynchronous or on_gpu else None
        self._team, self._saving, self._copying = Team(), Background("checkpoint"), Background("checkpoint copy")
        folder = _path(settings.dir) / run_folder.name if settings.dir else run_folder / "checkpoints"
        self._durable = self._first = Tier("durable", folder, "checkpoint.dir", self._team)
        self._durable.open(self._team, per_node=False)
        if settings.local_dir:
            self._first = Tier("local", _path(settings.local_dir) / run_folder.name, "checkpoint.local_dir", self._team)
            self._first.open(self._team, per_node=True)
            self._copy_team = Team()
        self._per_node = len(self._first.neighbours) < self._team.size
        self.durable_step = 0  # of the last save that the durable tier has, or is about to get

    @property
    def busy(self) -> bool:
        return self._saving.busy or self._copying.busy

    def wait(self, on_written: Callable[[], None] = lambda: None) -> None:
        """`on_written` is called before the wait for a copy to the durable tier."""
        try:
            self._saving.wait()
            on_written()
        finally:
            self._copying.wait()

    def save(self, step: int, durable: bool = False) -> None:
        self._saving.wait()
        pieces = [piece for piece in self._state.pieces() if piece.tensor.numel() and (piece.owned or self._per_node)]
        if self._staging:
            pieces = self._staging.copy(pieces)
        # By step, not by a count of saves, which each restart would put back to 0.
        period = max(self._settings.every, 1) * self._settings.durable_every
        durable = durable or step // period > self.durable_step // period
        if durable:
            self.durable_step = step
        if self._settings.asynchronous:
            self._saving.start(functools.partial(self._write, step, pieces, durable))
        else:
            self._write(step, pieces, durable)

    def restore(self) -> Restored:
        self.wait()
        skipped: list[str] = []
        tiers = [self._first] if self._first is self._durable else [self._first, self._durable]
        found = [(tier, name) for tier in tiers for name in self._names(tier)]
        found.sort(key=lambda entry: -step_of(entry[1]))  # stable: at one step, the local tier comes first
        restored = self._restore_first(found, skipped)
        if restored is None and self._settings.resume:
            restored = self._resume(_path(self._settings.resume), skipped)
        restored = restored or Restored(0, None, skipped)
        usable = [name for tier, name in found if tier is self._durable and name not in tier.rejected]
        self.durable_step = restored.step if restored.tier == "resume" else max(map(step_of, usable), default=0)
        if restored.tier == "local":  # a copy that never finished is made up for by the next save
            committed = [step_of(name) for name in usable if (self._durable.folder / name / MANIFEST).exists()]
            self.durable_step = self._team.first(max(committed, default=0))
        return restored

    def _names(self, tier: Tier) -> list[str]:
        return sorted(set().union(*self._team.each(lambda: tier.names() if tier.leads else [])), reverse=True)

    def _restore_first(self, found: list[tuple[Tier, str]], skipped: list[str]) -> Restored | None:
        for tier, name in found:
            restoring = Restoring(tier.folder / name, self._state, self._team, tier.neighbours)
            try:
                step, self.afresh = restoring.load(self._backend, self._model)
            except Unusable as why:
                tier.rejected.add(name)
                skipped.append(f"{tier.name} {name}: {why}")
            else:
                return Restored(step, tier.name, skipped)
        return None

    def _resume(self, path: Path, skipped: list[str]) -> Restored:
        def locate() -> tuple[Path, list[str]]:
            try:
                if (path / MANIFEST).exists():
                    return path.parent, [path.name]
                folder = path / "checkpoints" if (path / "checkpoints").is_dir() else path
                names = Tier("resume", folder, "checkpoint.resume", self._team).names()
            except OSError as error:
                raise InputError(f"checkpoint.resume: cannot read {path}: {error.strerror}.") from None
            return folder, sorted(names, key=step_of, reverse=True)

        folder, names = self._team.each(locate)[0]
        tier = Tier("resume", folder, "checkpoint.resume", self._team)
        if restored := self._restore_first([(tier, name) for name in names], skipped):
            return restored
        if names:
            raise InputError(f"checkpoint.resume: {path} has no usable checkpoint. {skipped[-len(names)]}.")
        raise InputError(f"checkpoint.resume: there is no checkpoint in {path}.")

    def _write(self, step: int, pieces: list[Piece], durable: bool) -> None:
        tier, team = self._first, self._team
        name = team.first(new_name(step))
        folder = tier.folder / name
        team.each(lambda: tier.begin(name))

        def write_own() -> Sums:
            with tier.writing():
                sums = dcp.write([piece for piece in pieces if piece.owned], folder, team.group)
                if team.rank == 0:
                    sums |= {file: write_file(folder / file, data) for file, data in self._extra_files.items()}
            return sums

        def write_spares(index: bytes) -> Sums:
            """A node cannot read another's disk, so it also keeps the index and what other ranks own."""
            spares, subfolder = [dcp.as_spare(piece) for piece in pieces if not piece.owned], spares_folder(team.rank)
            with tier.writing():
                if tier.leads and team.rank:
                    write_file(folder / dcp.INDEX, index)
                sums = dcp.write(spares, folder / subfolder, None) if spares else {}
            return {f"{subfolder}/{file}": value for file, value in sums.items()}

        own = team.each(write_own)
        written = own
        if self._per_node:
            index = team.first(b"" if team.rank else (folder / dcp.INDEX).read_bytes())
            more = team.each(lambda: write_spares(index))
            written = [first | second for first, second in zip(own, more, strict=True)]
        team.each(lambda: self._before_commit(step))
        self._commit(tier, name, written, team)
        if durable and tier is not self._durable:
            self._copying.wait()
            tier.in_use.add(name)
            self._copying.start(functools.partial(self._copy, name, own))

    def _copy(self, name: str, written: list[Sums]) -> None:
        source, target, team = self._first, self._durable, self._copy_team

        def copy_own() -> None:
            with target.writing():
                (target.folder / name).mkdir(exist_ok=True)
                for file, sums in written[team.rank].items():
                    if copy_file(source.folder / name / file, target.folder / name / file) != sums:
                        raise InputError(f"{source.folder / name / file} changed after it was written. Check the disk.")

        try:
            team.each(lambda: target.begin(name))
            team.each(copy_own)
        finally:
            source.in_use.discard(name)
        self._commit(target, name, written, team)

    def _commit(self, tier: Tier, name: str, written: list[Sums], team: Team) -> None:
        folder, step = tier.folder / name, step_of(name)
        files = {file: sums for own in written for file, sums in own.items()}

        def commit() -> None:
            if not tier.leads:
                return
            with tier.writing():
                for rank in tier.neighbours:
                    if not all((folder / file).exists() for file in written[rank]):
                        raise InputError(
                            f"rank {team.rank} cannot see what rank {rank} wrote in {tier.folder}. "
                            "Set checkpoint.dir to a folder that all nodes share."
                        )
                Manifest(step, self._backend, self._model, files).write(folder)

        def announce_and_prune() -> None:
            if team.rank == 0:
                self._on_saved(step, tier.name, sum(size for size, _ in files.values()))
            tier.prune(name, self._settings.keep)

        team.each(commit)
        team.each(announce_and_prune)


def stage_one_save(spec: Spec, trainer: Any) -> None:
    """The part of a save that uses the GPU: this rank's state is collected and copied to the host."""
    Staging(trainer.device.torch).copy([piece for piece in _state_of(spec, trainer)[0].pieces() if piece.owned])


def _state_of(spec: Spec, trainer: Any) -> tuple[State, dict[str, bytes]]:
    if spec.backend.name != "megatron":
        return DecoderState(trainer), {}
    from harness.backends.checkpoints.megatron_state import MegatronState, format_files

    return MegatronState(trainer), format_files()


def _architecture(model: ModelSpec) -> dict[str, Any]:
    fields = plain_values(model)
    return {name: value for name, value in fields.items() if name not in _NOT_THE_MODEL and "bench_" not in name}


def _path(text: str) -> Path:
    return Path(text).expanduser()
