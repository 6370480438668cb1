"""One rank's part in a profile: where its files go, and what it reads from its trace."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.measure.snapshot import recording_allocations
from harness.metrics.readings import Missing, Readings
from harness.results.profile_files import snapshot_name, trace_name
from harness.workloads.group import Group
from harness.workloads.inputs import Inputs


@dataclass(frozen=True)
class Profiling:
    spec: Spec
    rank: int
    folder: Path | None
    own_trace_path: str | None = None

    @classmethod
    def agreed(cls, spec: Spec, inputs: Inputs, group: Group) -> Self:
        """Every rank calls it, since under a launcher only rank 0 knows the run's folder."""
        folder = group.gather(inputs.run_folder)[0] if spec.profile.steps or spec.profile.memory else None
        return cls(spec, group.rank, Path(folder) if folder else None, None if group.rank else inputs.trace_path)

    @property
    def trace_path(self) -> Path | None:
        profile = self.spec.profile
        if not (profile.steps and profile.tool == "torch" and self.rank in self.spec.profiled_ranks):
            return None
        return Path(self.own_trace_path) if self.own_trace_path else self._path(trace_name(self.rank))

    def allocations(self) -> contextlib.AbstractContextManager[Callable[[], None]]:
        destination = self._path(snapshot_name(self.rank)) if self.spec.profile.memory else None
        return recording_allocations(destination, chosen=self.rank in self.spec.profiled_ranks)

    def readings(self) -> Readings:
        """Each rank reads its own trace, as nodes may share no disk."""
        if not (path := self.trace_path):
            return {}
        if not path.exists():
            return {"profile": Missing("no trace was written")}
        from harness.traces import rank_profile

        try:
            return {"profile": rank_profile(path)}
        except InputError as error:
            return {"profile": Missing(str(error).rstrip("."))}

    def _path(self, name: str) -> Path | None:
        if self.folder is None:
            return None
        self.folder.mkdir(parents=True, exist_ok=True)  # on a node that does not see rank 0's disk
        return self.folder / name
