"""Compiling ahead of the timed cases, and the caches that carry the result to them."""

import getpass
import hashlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpu_cases.framework import Figures, Node, Warmup, expect

# Every block runs the same graph, so one block compiles it in a fraction of the memory. The loss is left to compile.
_SHALLOW = "model.layers=1 model.vocab=4096"
_TUNING_RESULTS = ("*.best_config", "*.autotune.json")  # Inductor's and Triton's


def training(overrides: str, side: str | None = None, variant: str = "") -> Warmup:
    return Warmup(f"{overrides} {_SHALLOW} train.steps=2 train.warmup=1", side, variant)


def serving(overrides: str) -> Warmup:
    """The lengths and the concurrency are shapes of its graphs, so they stay."""
    return Warmup(f"{overrides} {_SHALLOW}")


def name_of(warmup: Warmup) -> str:
    return f"warmup_{hashlib.sha256(repr(warmup).encode()).hexdigest()[:8]}"


def warm(warmup: Warmup, node: Node) -> Figures:
    if warmup.side is None:
        node.run(*warmup.overrides.split())
        return {}
    from peers.contender import Contender

    from harness.config.compose import compose_spec

    spec = compose_spec([*node.target, *warmup.overrides.split()], here=True)
    contender = Contender(warmup.side, warmup.variant, spec, warmup_calls=1)
    contender.wait_until_loaded()
    contender.warm_up()
    contender.dismiss()
    expect(not contender.error, f"{warmup.side}, {warmup.variant}: {contender.error}")
    return {}


class CompileCache:
    """The check's own, which outlives a call. A rehearsal has another, so that nothing of it reaches a GPU."""

    def __init__(self, environment: Mapping[str, str], node: Node) -> None:
        usual = Path(tempfile.gettempdir(), f"torchinductor_{_user()}")
        kind = f"null-{node.null_gpu}" if node.null_gpu else "gpu"
        self._folder = Path(environment.get("TORCHINDUCTOR_CACHE_DIR") or usual, f"gpu-check-{kind}")
        self._folder.mkdir(parents=True, exist_ok=True)
        self.variables = {
            "TORCHINDUCTOR_CACHE_DIR": str(self._folder),
            "TRITON_CACHE_DIR": str(self._folder / "triton"),
            # A bundle can hold a kernel's chosen variant alone, where `forget_tuning` cannot reach it.
            "TORCHINDUCTOR_BUNDLE_TRITON_INTO_FX_GRAPH_CACHE": "0",
        }

    def holds(self, name: str) -> bool:
        return (self._folder / name).exists()

    def note(self, name: str) -> None:
        (self._folder / name).touch()

    def forget_tuning(self) -> None:
        """A kernel's fastest variant is chosen by timing, and a choice made on a shared GPU would slow a timed case."""
        for pattern in _TUNING_RESULTS:
            for path in self._folder.rglob(pattern):
                path.unlink(missing_ok=True)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid_{os.getuid()}"
