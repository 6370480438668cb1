"""Starts rank processes and watches them to their end.

The supervising process never loads torch. It stays responsive while a rank hangs in a collective, and outlives a
rank that crashes, so every run can be stored.
"""

import contextlib
import json
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from harness.launch.channel import EVENT_FD, SUPERVISOR_PID

STOP_GRACE_S = 15.0  # torchrun and Slurm both send SIGKILL 30 s after SIGTERM
FAILURE_GRACE_S = 5.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class Ending:
    stop_signal: str | None = None
    crashes: dict[int, int] = field(default_factory=dict)  # rank: status, for ranks that ended badly by themselves


@dataclass
class _Stream:
    rank: int
    carries_events: bool
    unfinished: bytes = b""


def supervise(
    command: Sequence[str],
    environments: Mapping[int, Mapping[str, str]],
    on_event: Callable[[dict[str, Any]], None],
    on_output: Callable[[int, str], None],
) -> Ending:
    """Run `command` once for each rank. When this returns, no rank and no child of one is left."""
    stops: list[int] = []
    processes: dict[int, subprocess.Popen[bytes]] = {}
    with selectors.DefaultSelector() as streams, catching_stop_signals(stops.append):

        def deliver(timeout_s: float) -> bool:
            ready = streams.select(timeout_s)
            for key, _ in ready:
                for line in _read_lines(key, streams):
                    if not key.data.carries_events:
                        on_output(key.data.rank, line.decode(errors="replace"))
                    elif line.endswith(b"}"):
                        with contextlib.suppress(json.JSONDecodeError):  # torn by a kill
                            on_event(json.loads(line))
            return bool(ready)

        try:
            for rank, environment in environments.items():
                processes[rank] = _start(command, environment, rank, streams)
            ending = _watch(processes, deliver, stops, on_stop=lambda: on_event({"kind": "stop"}))
        finally:
            for process in processes.values():
                kill_group(process.pid)
                process.wait()
            while deliver(0):
                pass
            for key in list(streams.get_map().values()):
                os.close(key.fd)
    return ending


def _watch(
    processes: Mapping[int, subprocess.Popen[bytes]],
    deliver: Callable[[float], bool],
    stops: list[int],
    on_stop: Callable[[], None],
) -> Ending:
    ending, deadline = Ending(), float("inf")
    while time.monotonic() < deadline:
        statuses = {rank: process.poll() for rank, process in processes.items()}
        if ending.stop_signal is None:
            ending.crashes |= {rank: status for rank, status in statuses.items() if status}
            if stops:
                ending.stop_signal = signal.Signals(stops[0]).name
                deliver(0)
                on_stop()
                for process in processes.values():
                    process.terminate()
                deadline = min(deadline, time.monotonic() + STOP_GRACE_S)
        if None not in statuses.values() or insists(stops):
            break
        if ending.crashes:
            deadline = min(deadline, time.monotonic() + FAILURE_GRACE_S)
        deliver(0.1)
    return ending


def _start(
    command: Sequence[str], environment: Mapping[str, str], rank: int, streams: selectors.BaseSelector
) -> subprocess.Popen[bytes]:
    (events, events_in), (output, output_in) = os.pipe(), os.pipe()
    streams.register(events, selectors.EVENT_READ, _Stream(rank, carries_events=True))
    streams.register(output, selectors.EVENT_READ, _Stream(rank, carries_events=False))
    try:
        return subprocess.Popen(
            command,
            env={**environment, EVENT_FD: str(events_in), SUPERVISOR_PID: str(os.getpid()), "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output_in,
            stderr=output_in,
            pass_fds=[events_in],
            process_group=0,  # so that one signal also ends the compiler processes that a rank starts
        )
    finally:
        os.close(events_in)
        os.close(output_in)


def _read_lines(key: selectors.SelectorKey, streams: selectors.BaseSelector) -> list[bytes]:
    stream: _Stream = key.data
    if chunk := os.read(key.fd, 1 << 20):
        *lines, stream.unfinished = (stream.unfinished + chunk).split(b"\n")
        return lines
    streams.unregister(key.fd)
    os.close(key.fd)
    return [stream.unfinished] if stream.unfinished else []


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def insists(stops: Sequence[int]) -> bool:
    """Only a second Ctrl-C cuts the grace period short: Slurm sends SIGTERM twice by itself."""
    return stops.count(signal.SIGINT) > 1


@contextlib.contextmanager
def catching_stop_signals(note: Callable[[int], None]) -> Iterator[None]:
    """Only Python's main thread gets signals, so in any other this leaves them to the program that owns it."""

    def handle(number: int, _: FrameType | None) -> None:
        note(number)

    wanted = [
        number for number in _STOP_SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
    ]  # nohup keeps its meaning
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in wanted} if on_main_thread else {}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def deferring_stop_signals() -> Iterator[None]:
    """A stop signal takes its usual effect once the block has ended."""
    stops: list[int] = []
    with catching_stop_signals(stops.append):
        yield
    if stops:
        signal.raise_signal(stops[0])
