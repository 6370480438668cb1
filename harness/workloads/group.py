"""Joins the ranks of a job, and carries the first failure among them to rank 0."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from harness.launch.environment import RENDEZVOUS_FILE
from harness.measure.device import Device
from harness.workloads.events import Failure

COLLECTIVE_TIMEOUT = timedelta(minutes=20)  # ranks wait for each other through loading and compiling
_FAILURE, _FAILURE_SEEN = "failure", "failure_seen"
_POLL_S, _DELIVERY_S, _CLOSING_S = 0.5, 3.0, 8.0


class Group:
    """Under a launcher only rank 0's supervisor stores the result, and it sees no other rank's output or exit."""

    def __init__(self, on_failure_elsewhere: Callable[[Failure], None]) -> None:
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self._store: dist.Store | None = None
        self._relays = self.size > 1 and RENDEZVOUS_FILE not in os.environ
        if self._relays:
            store, _, _ = next(dist.rendezvous("env://", self.rank, self.size, timeout=COLLECTIVE_TIMEOUT))
            # torchrun's store outlives a restart, and the earlier attempt's keys with it.
            self._store = dist.PrefixStore(f"harness/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
            if self.rank == 0:
                arguments = (self._store.clone(), on_failure_elsewhere)  # type: ignore[attr-defined]
                threading.Thread(target=_await_failure, args=arguments, daemon=True).start()
        elif self.size > 1:
            self._store = dist.FileStore(os.environ[RENDEZVOUS_FILE], self.size)

    def connect(self, device: Device, bind_device: bool = True) -> None:
        """Bound to a GPU, NCCL starts at once and makes each later group by a split that every rank joins."""
        if self._store is not None:
            dist.init_process_group(
                device.collectives,
                store=self._store,
                rank=self.rank,
                world_size=self.size,
                timeout=COLLECTIVE_TIMEOUT,
                device_id=device.torch if bind_device and device.torch.type == "cuda" else None,
            )

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def announce(self, failure: Failure) -> None:
        """Tell rank 0, and give it a moment, because a launcher stops every rank as soon as this one exits."""
        if self._relays and self._store is not None and self.rank != 0:
            with contextlib.suppress(RuntimeError):
                self._store.compare_set(_FAILURE, "", json.dumps(failure))
                self._store.wait([_FAILURE_SEEN], timedelta(seconds=_DELIVERY_S))

    def close(self) -> None:
        """NCCL waits for ever for a CUDA graph that holds one of its collectives, and the rank exits next anyway."""
        if dist.is_initialized():
            closing = threading.Thread(target=dist.destroy_process_group, daemon=True)
            closing.start()
            closing.join(_CLOSING_S)


def _await_failure(store: dist.Store, report: Callable[[Failure], None]) -> None:
    with contextlib.suppress(RuntimeError):  # the store closes when the job ends
        while not store.check([_FAILURE]):
            time.sleep(_POLL_S)
        report(json.loads(store.get(_FAILURE)))
        store.set(_FAILURE_SEEN, "1")
