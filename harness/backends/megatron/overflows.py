"""Counts the steps that pay for an overflow of the experts' fixed buffers. Megatron only logs it."""

from typing import Any


class Overflows:
    """The step is taken again. A whole-step graph is dropped too, and captured `graph_warmup_steps` steps later."""

    def __init__(self) -> None:
        self.steps = 0
        self._steps_left = 0

    def watch(self, runner: Any, graph_warmup_steps: int) -> None:
        """`runner` is a PagedStashRunner, whose ranks all take a step again together."""
        prepare = runner.prepare_for_rerun

        def noting(*arguments: Any, **options: Any) -> Any:
            self._steps_left = 1 + graph_warmup_steps
            return prepare(*arguments, **options)

        runner.prepare_for_rerun = noting

    def end_step(self) -> None:
        if self._steps_left:
            self._steps_left -= 1
            self.steps += 1
