"""Rehearses recipes at full size, and sets each one's peak memory against the estimate of `harness plan`.

Run it with the CUDA libraries, as in .venv-cluster once scripts/rehearse has made it. It exits 1 if a recipe does not
run. A second call with the same store rehearses only what is missing or failed.
"""

import argparse
import csv
import fnmatch
import subprocess
import sys
import time
from pathlib import Path

from harness.config.catalog import Catalog
from harness.config.compose import compose_spec
from harness.estimate.capacity import GIB
from harness.estimate.memory import allocator_peak_bytes
from harness.results.record import Result
from harness.results.store import Store

_LABEL = "whole-recipe"
_ROW = "{:<58} {:>6} {:>9} {:>9} {:>8} {:>6} {:>7} {:>9}"


def rehearsed(recipe: str, store: Store) -> Result | None:
    """The newest stored rehearsal."""
    own = [run for run in store.list().results if (run.setting("recipe"), run.setting("label")) == (recipe, _LABEL)]
    return max(own, key=lambda run: run.started_at, default=None)


def rehearse(recipe: str, store: Store) -> tuple[Result | None, str]:
    """With the seconds that it took, or nothing if it was stored already."""
    if (stored := rehearsed(recipe, store)) and stored.status == "ok":
        return stored, ""
    command = [sys.executable, "-P", "-m", "harness", "rehearse", f"recipe={recipe}", f"label={_LABEL}"]
    started = time.monotonic()
    done = subprocess.run([*command, "--store", str(store.root)], capture_output=True, text=True, check=False)
    if done.returncode:
        print(*done.stderr.splitlines()[-2:], sep="\n", file=sys.stderr)
    return (None if done.returncode == 2 else rehearsed(recipe, store)), f"{time.monotonic() - started:.0f}"


def figures(recipe: str, result: Result, seconds: str) -> list[str]:
    peak, reserved = result.metrics["peak_memory_bytes"], result.metrics["peak_reserved_bytes"]
    estimate = allocator_peak_bytes(compose_spec([f"recipe={recipe}"]))
    host = sum(rank["host_memory_bytes"] for rank in result.method["rehearsal"]["ranks"])
    sizes = [f"{size / GIB:.1f}" for size in (peak, reserved, estimate)]
    return [*sizes, f"{estimate / peak - 1:+.1%}", seconds, f"{host / GIB:.1f}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'qwen3*gb300*'; by default every recipe")
    parser.add_argument("--store", default="results/rehearsals", help="default: %(default)s")
    parser.add_argument("--out", type=Path, help="write the peaks as CSV, as in tests/estimate/rehearsed_peaks.csv")
    arguments = parser.parse_args()
    known = Catalog().options("recipe")
    if idle := [pattern for pattern in arguments.patterns if not fnmatch.filter(known, pattern)]:
        parser.error(f"no recipe matches {idle[0]}")
    recipes = dict.fromkeys(name for pattern in arguments.patterns for name in fnmatch.filter(known, pattern))
    peaks = []
    print(_ROW.format("recipe", "status", "peak GiB", "reserved", "estimate", "error", "seconds", "host GiB"))
    for recipe in recipes:
        result, seconds = rehearse(recipe, Store(arguments.store))
        cells = [""] * 6
        if result and result.status == "ok":
            cells = figures(recipe, result, seconds)
            peaks.append([recipe, result.metrics["peak_memory_bytes"], result.metrics["peak_reserved_bytes"]])
        print(_ROW.format(recipe, result.status if result else "refused", *cells), flush=True)
    if arguments.out:
        with arguments.out.open("w", newline="") as file:
            header = ["recipe", "peak_memory_bytes", "peak_reserved_bytes"]
            csv.writer(file, lineterminator="\n").writerows([header, *sorted(peaks)])
    return int(len(peaks) < len(recipes))


if __name__ == "__main__":
    sys.exit(main())
