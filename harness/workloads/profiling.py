"""One rank's part in a profile: where its files go, and what it reads from its trace."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.launch.nsys import under_nsys
from harness.measure.snapshot import recording_allocations
from harness.metrics.readings import Missing, Readings
from harness.results.profile_files import trace_name
from harness.workloads.group import Group
from harness.workloads.inputs import Inputs


class Profiling:
    def __init__(self, spec: Spec, inputs: Inputs, group: Group) -> None:
        """Every rank makes one, since under a launcher only rank 0 knows the run's folder."""
        profile = self._profile = spec.profile
        self._rank, self._chosen = group.rank, group.rank in spec.profiled_ranks
        traces = profile.steps and profile.tool == "torch" and self._chosen
        folder = group.gather(inputs.run_folder)[0] if profile.steps or profile.memory else None
        self._folder = Path(folder) if folder and (traces or profile.memory) else None
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)  # on a node that does not see rank 0's disk
        self.trace_path = self._folder / trace_name(group.rank) if self._folder and traces else None
        if traces and inputs.trace_path and group.rank == 0:
            self.trace_path = Path(inputs.trace_path)

    def allocations(self) -> contextlib.AbstractContextManager[Callable[[], None]]:
        return recording_allocations(self._folder if self._profile.memory else None, self._rank, self._chosen)

    def readings(self) -> Readings:
        """Each rank reads its own trace, as nodes may share no disk."""
        if self._profile.tool == "nsys":
            return {"under_nsys": under_nsys(os.environ)}
        if not (self.trace_path and self.trace_path.exists()):
            return {}
        from harness.traces import rank_profile

        try:
            return {"profile": rank_profile(self.trace_path)}
        except InputError as error:
            return {"profile": Missing(str(error).rstrip("."))}
