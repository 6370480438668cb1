"""Keeps the modules of earlier releases importable under their old names.

An old name gives the module that took its place. Where several share its names, they are searched in order, and a
module of `harness.compat` may come first, with thin wrappers for signatures that have changed.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED: dict[str, tuple[str, ...]] = {
    "harness.cli.own_runs": ("harness.api.own_runs",),
    "harness.workloads.bench_outcome": ("harness.compat.outcomes", "harness.workloads.outcomes.bench"),
    "harness.workloads.goodput.outcome": ("harness.compat.outcomes", "harness.workloads.outcomes.goodput"),
    "harness.workloads.goodput.session": ("harness.session.goodput",),
    "harness.workloads.goodput.watch": ("harness.session.watch",),
    "harness.workloads.inference_outcome": ("harness.compat.outcomes", "harness.workloads.outcomes.inference"),
    "harness.workloads.outcome": ("harness.compat.outcomes", "harness.workloads.outcomes.base"),
    "harness.workloads.server.job": ("harness.session.server",),
    "harness.workloads.session": (
        "harness.compat.session",
        "harness.session.job",
        "harness.session.storing",
        "harness.session.progress",
    ),
    "harness.workloads.submission": ("harness.compat.session", "harness.session.submission"),
}


class MovedModules:
    """A finder and its loader. It comes last in `sys.meta_path`, so a real file of an old name wins."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        is_package = any(old.startswith(f"{name}.") for old in MOVED)
        return ModuleSpec(name, self, is_package=is_package) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        homes = [importlib.import_module(home) for home in MOVED[module.__name__]]
        if len(homes) == 1 and not hasattr(module, "__path__"):
            sys.modules[module.__name__] = homes[0]
            return
        for home in reversed(homes):
            vars(module).update({name: value for name, value in vars(home).items() if not name.startswith("_")})
