"""What a case is, and what it can use."""

import importlib.util
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_cases.figures import as_rehearsed, as_shared, with_unknowns

Figures = dict[str, Any]


class CheckFailed(Exception):
    pass


def expect(holds: object, otherwise: str) -> None:
    """For what the host decides, which a rehearsal judges too. `Node.judge` is for what a kernel or a sensor gives."""
    if not holds:
        raise CheckFailed(otherwise)


@dataclass(frozen=True)
class Node:
    folder: Path  # the case's own; it goes into the archive
    gpu: str | None
    gpus: int
    capability: float
    null_gpu: str | None = None  # in a rehearsal, the hardware that it stands in for
    shared: bool = False  # other cases may be on the GPU
    cores: int = 1  # how many jobs the case may run at once
    not_judged: list[str] = field(default_factory=list)

    @property
    def target(self) -> list[str]:
        return [f"device={'cuda' if self.gpu else 'cpu'}", "gpus=1"]

    def sized(self, on_gpu: str, on_cpu: str) -> list[str]:
        """The overrides of the real job, or those of its rehearsal on a CPU."""
        return (on_gpu if self.gpu else on_cpu).split()

    def judge(self, what: str, holds: object, otherwise: str) -> None:
        if not self.null_gpu:
            expect(holds, otherwise)
        elif what not in self.not_judged:
            self.not_judged.append(what)

    def command(self, *overrides: str, verb: str = "run") -> list[str]:
        store = f"store={self.folder / 'store'}"
        return [sys.executable, "-P", "-m", "harness", verb, "--json", store, *self.target, *overrides]

    def run(self, *overrides: str, status: str = "ok", verb: str = "run") -> dict[str, Any]:
        done = subprocess.run(self.command(*overrides, verb=verb), capture_output=True, text=True)
        print(f"$ harness {verb} {' '.join(overrides)}\n{done.stderr}", flush=True)
        expect(done.stdout, f"{' '.join(overrides)} gave no result: {done.stderr[-400:]}")
        result = self.read(done.stdout)
        expect(result["status"] == status, f"{' '.join(overrides)} ended as {result['status']}: {result['error']}")
        return result

    def read(self, document: str) -> dict[str, Any]:
        result: dict[str, Any] = json.loads(document)
        if not self.shared:
            expect("shared_gpu" not in result["flags"], f"it was not alone: {result['findings'].get('shared_gpu')}")
        return with_unknowns(result) if self.null_gpu else result


Requirement = Callable[[Node], str | None]  # gives the reason that a node cannot run the case


@dataclass(frozen=True)
class Warmup:
    """A job that is run only for what it leaves in the compile caches."""

    overrides: str
    side: str | None = None  # a peer of bench_peers.py; without one it is `harness run`
    variant: str = ""


@dataclass(frozen=True)
class Case:
    name: str
    purpose: str
    check: Callable[[Node], Figures]
    allow_s: float  # what it is assumed to take on an H100; that much must be left in a slice for it to start
    requirements: tuple[Requirement, ...] = ()
    alone: bool = False  # it is timed, or reads or fills the whole GPU
    first: bool = False  # it belongs in the first ten minutes
    warmups: tuple[Warmup, ...] = ()
    # A case that shares the GPU is given the memory that the harness estimates for `largest`, once for each core.
    largest: str = "model=tiny_moe model.hidden=512 model.head_dim=128 model.layers=4 train.seq_len=512"
    cores: int = 1

    def unsupported(self, node: Node) -> str | None:
        return next(filter(None, (requirement(node) for requirement in self.requirements)), None)


def needs_gpu(node: Node) -> str | None:
    return None if node.gpu else "it needs a GPU"


def needs_gpus(count: int) -> Requirement:
    return lambda node: f"it needs {count} GPUs" if node.gpu and node.gpus < count else None


def needs_capability(least: float, below: float | None = None) -> Requirement:
    why = f"it needs compute capability {least}" + (f" and below {below}" if below else "")
    return lambda node: why if node.gpu and not least <= node.capability < (below or float("inf")) else None


def needs_module(name: str) -> Requirement:
    return lambda node: None if importlib.util.find_spec(name) else f"{name} is not installed"


def needs_te(node: Node) -> str | None:
    from harness.config.support import has_compiled_te

    return needs_gpu(node) or (None if has_compiled_te() else "transformer_engine is not installed, or not compiled")


def needs_variable(name: str, why: str) -> Requirement:
    return lambda node: None if os.environ.get(name) else why


def run_here(check: Callable[[Node], Figures], node: Node) -> dict[str, Any]:
    try:
        figures = json.loads(json.dumps(check(node)))
    except Exception as error:
        traceback.print_exc()
        return {"status": "failed", "detail": f"{type(error).__name__}: {error}"[:1500]}
    if node.null_gpu:
        return {"status": "rehearsed", "figures": as_rehearsed(figures), "not_judged": node.not_judged}
    return {"status": "passed", "figures": as_shared(figures) if node.shared else figures}
