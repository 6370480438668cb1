"""An LLM benchmark harness for NVIDIA GPUs. The names in `__all__` are its Python API, each loaded on first use."""

import importlib
import sys
from typing import TYPE_CHECKING

from harness.moved import MovedModules

sys.meta_path.append(MovedModules())

__version__ = "0.1.0"
__all__ = ["InputError", "Result", "Store", "compare", "explain", "import_results", "plan", "run", "sweep"]

_HOMES = {
    "harness.api.comparing": ("compare",),
    "harness.api.explaining": ("explain",),
    "harness.api.importing": ("import_results",),
    "harness.api.planning": ("plan",),
    "harness.api.running": ("run", "sweep"),
    "harness.config.errors": ("InputError",),
    "harness.results.record": ("Result",),
    "harness.results.store": ("Store",),
}

if TYPE_CHECKING:
    from harness.api.comparing import compare
    from harness.api.explaining import explain
    from harness.api.importing import import_results
    from harness.api.planning import plan
    from harness.api.running import run, sweep
    from harness.config.errors import InputError
    from harness.results.record import Result
    from harness.results.store import Store
else:  # out of a type checker's sight, or it would accept any misspelt name

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(home), name)
        raise AttributeError(f"module 'harness' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
