"""A node's supervisor while its agent runs: it finds dead and hung ranks, meters energy, and passes on a stop."""

import contextlib
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.config.spec import Spec
from harness.launch.heartbeat import Beat, read_beats
from harness.launch.ranks import Ending, catching_stop_signals, insists, kill_group
from harness.measure.energy_meter import EnergyMeter
from harness.results.events import EventReader, EventWriter
from harness.workloads.events import Event, Failed, decode
from harness.workloads.goodput import BEATS_FOLDER, REPORT_FILE, STOP_FILE
from harness.workloads.goodput.events import Detected, Diverged, EnergyRead, Finished, GaveUp

_POLL_S, _POLLS_PER_READ = 0.05, 5
_REPORT_WAIT_S = 10.0  # a file that another node wrote takes a moment to appear


class Watch:
    def __init__(
        self,
        spec: Spec,
        local_ranks: int,
        restarts_left: int,
        run_folder: Path,
        scratch: Path,
        log: EventWriter,
        on_event: Callable[[dict[str, Any]], None],
    ) -> None:
        self._spec, self._local_ranks, self._restarts_left = spec, local_ranks, restarts_left
        self._run_folder, self._scratch, self._log, self._on_event = run_folder, scratch, log, on_event
        self._reader = EventReader(run_folder)
        self._meter: EnergyMeter | None = None
        self._failures = 0
        self._over = self._hopeless = False

    def until_the_end(self, start_agent: "Callable[[], subprocess.Popen[bytes]]") -> Ending:
        """When this returns, the agent and its ranks are gone."""
        ending, stops, deadline, polls = Ending(), list[int](), float("inf"), 0
        with catching_stop_signals(stops.append):
            agent = start_agent()
            try:
                while time.monotonic() < deadline and not insists(stops) and not self._hopeless:
                    status, alive = agent.poll(), self._check_ranks(agent.pid)
                    if not polls % _POLLS_PER_READ or not alive:
                        self._read_events()
                    if stops and not ending.stop_signal and not self._over:
                        ending.stop_signal = signal.Signals(stops[0]).name
                        deadline = time.monotonic() + self._spec.recovery.grace_s
                        (self._scratch / STOP_FILE).touch()
                        for beat in alive:
                            beat.send(signal.SIGTERM, agent.pid)
                    reported = self._over and (self._run_folder / REPORT_FILE).exists()
                    if not alive and (ending.stop_signal or reported or status):
                        ending.crashes = {} if ending.stop_signal or reported else {0: status or 0}
                        break
                    if status == 0 or reported:  # NCCL can hang as it closes, and that time is no part of the job
                        deadline = min(deadline, time.monotonic() + _REPORT_WAIT_S)
                    polls += 1
                    time.sleep(_POLL_S)
            finally:
                self._end(agent)
        self._read_events()
        return ending

    def _check_ranks(self, agent_pid: int) -> list[Beat]:
        """Ends an attempt that has a dead or late rank, and gives the ranks that are running."""
        folder = self._scratch / BEATS_FOLDER
        living = {beat.pid: beat.alive(agent_pid) for beat in read_beats(folder)}
        beats, now = read_beats(folder), time.monotonic()  # read again, as one may have left in good order meanwhile
        for attempt in {beat.attempt for beat in beats}:
            ranks = [beat for beat in beats if beat.attempt == attempt]
            dead = [beat.rank for beat in ranks if not beat.leaving and not living.get(beat.pid, True)]
            late = [beat.rank for beat in ranks if beat.deadline < now]
            if dead or late:
                self._give_up_attempt(ranks, "exit" if dead else "heartbeat", dead or late, agent_pid)
        uuids = {beat.gpu_uuid for beat in beats if beat.gpu_uuid}
        if self._meter is None and len(uuids) == self._local_ranks:
            self._meter = EnergyMeter(uuids)
        return [beat for beat in beats if living.get(beat.pid, True)]

    def _give_up_attempt(self, ranks: list[Beat], how: str, culprits: list[int], agent_pid: int) -> None:
        if not (self._scratch / f"failed-{ranks[0].attempt}").exists():  # a rank of it that was slow to start
            (self._scratch / f"failed-{ranks[0].attempt}").touch()
            self._note(Detected(how, sorted(culprits)))
            self._failures += 1
        for beat in ranks:  # the agent would wait 30 s for a rank that is stopped
            beat.send(signal.SIGKILL, agent_pid)
            beat.path.unlink()
        if self._failures > self._restarts_left and not (self._scratch / STOP_FILE).exists():
            self._note(GaveUp())
            self._hopeless = True

    def _read_events(self) -> None:
        if self._meter:
            self._note(EnergyRead(self._meter.joules(), self._local_ranks))
        for line in self._reader.new_events():
            match decode(line, among=(Finished, Diverged, GaveUp, Failed)):
                case Finished() | Diverged():
                    self._over = True
                case GaveUp() | Failed({"certain": True}):
                    self._hopeless = True
            self._on_event(line)

    def _note(self, event: Event) -> None:
        with contextlib.suppress(OSError):  # on a full disk the job must still end with its accounts
            event.send(self._log)

    def _end(self, agent: "subprocess.Popen[bytes]") -> None:
        ranks = [beat.pid for beat in read_beats(self._scratch / BEATS_FOLDER) if beat.alive(agent.pid)]
        for group in (agent.pid, *ranks):  # each rank leads a group, with the compiler processes that it started
            kill_group(group)
        agent.wait()
