"""The outside of a side's process: it starts it, asks it for rounds, and keeps its answers or why it failed."""

import contextlib
import multiprocessing
from typing import Any

from harness.config.spec import Spec
from harness.estimate.parameters import total_parameters
from peers import sides

SPAWN = multiprocessing.get_context("spawn")


class Contender:
    def __init__(self, side: str, variant: str, spec: Spec, warmup_calls: int) -> None:
        self.side, self.variant, self._parameters = side, variant, total_parameters(spec.model)
        self.rounds: list[dict[str, float]] = []
        self.error: str | None = None
        self._pipe, theirs = SPAWN.Pipe()
        self._process = SPAWN.Process(target=sides.serve, args=(theirs, side, variant, spec, warmup_calls))
        self._process.start()
        theirs.close()

    def wait_until_loaded(self) -> None:
        self._ask(0)

    def warm_up(self) -> None:
        if (parameters := self._ask(1).get("parameters")) not in (None, self._parameters):
            self.error = f"it has {parameters:,} parameters, and ours {self._parameters:,}"

    def take_round(self, calls: int) -> None:
        if answer := self._ask(calls):
            self.rounds.append(answer)

    def dismiss(self) -> None:
        """When this returns, its memory is free."""
        with contextlib.suppress(OSError):
            self._pipe.send(0)
        self._process.join(10)
        self._process.kill()
        self._process.join()

    def _ask(self, calls: int) -> dict[str, Any]:
        if self.error:
            return {}
        try:
            if calls:
                self._pipe.send(calls)
            answer = self._pipe.recv()
        except (EOFError, OSError):
            answer = {"error": "its process died"}
        self.error = answer.pop("error", None)
        return answer
