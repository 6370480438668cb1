"""Rehearses a step of the harness and of its peers on the null GPU, and counts its launches, bytes and memory.

python scripts/bench_counts.py [ROW ...] [--hardware NAME] [--with OVERRIDE ...] [--kernels N] [--json FILE]
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peers.rows import BY_LAYER, COUNTED_ROWS, COUNTS_HARDWARE, PLAIN_STEP, CountedRow, peft_variants

from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.launch.null_gpu import null_gpu_environment

Counts = dict[str, Any]
_COLUMNS = {
    "launches": ("launches", 1, ",.0f"),
    "non_gemm_bytes": ("non-GEMM GB", 1e9, ",.2f"),
    "gemm_bytes": ("GEMM GB", 1e9, ",.1f"),
    "peak_memory_bytes": ("peak GiB", 2**30, ".1f"),
}
_MOST_OF_BASELINE_BYTES, _MOST_OF_TORCHTITANS_MEMORY = 0.75, 0.95


def entries(row: CountedRow, spec: Spec) -> Iterator[tuple[str, str, str, str]]:
    """Each one's name, side, variant and further overrides."""
    yield "ours", "ours", "compiled", ""
    if spec.fine_tunes:
        yield from ((f"peft, {way}", "peft", way, "") for way in peft_variants())
        return
    if spec.serves:
        yield "ours, tuned", "ours", "compiled", "infer.tune_kernels=true"
        return
    yield "ours, plain step", "ours", "compiled", PLAIN_STEP
    if row.baseline_bytes is None:
        return
    yield "torchtitan", "torchtitan", "compiled", ""
    if "fp8" in row.overrides:
        yield "torchtitan, auto_filter", "torchtitan", "compiled auto_filter", ""
        return
    experts = " grouped_mm" * ("a3b" in row.overrides)
    yield "transformers", "transformers", BY_LAYER + experts, ""
    if not experts and importlib.util.find_spec("liger_kernel"):  # its experts' GEMMs could not be told by their names
        yield "transformers, Liger", "transformers", "liger", ""


def count(side: str, variant: str, overrides: list[str], environment: dict[str, str]) -> Counts | str:
    """Or why it failed."""
    command = [sys.executable, "-m", "peers.counting", side, variant, *overrides]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        return done.stderr.strip().rpartition("\n")[2] or f"its process ended with {done.returncode}"
    return json.loads(done.stdout.splitlines()[-1])


def judge(row: CountedRow, sides: dict[str, Counts | str]) -> list[dict[str, Any]]:
    def least(peer: str, figure: str) -> float | None:
        found = (each[figure] for name, each in sides.items() if name.startswith(peer) and isinstance(each, dict))
        return min(filter(None, found), default=None)

    ours = sides["ours"] if isinstance(sides["ours"], dict) else {}
    bars: list[tuple[str, str, float | None, float]] = []
    if row.most_launches:
        bars.append(("launches", "launches", 1, row.most_launches))
    if row.baseline_bytes:
        titan_bytes, titan_peak = least("torchtitan", "non_gemm_bytes"), least("torchtitan", "peak_memory_bytes")
        bars += [
            ("non-GEMM bytes, of the baseline's", "non_gemm_bytes", row.baseline_bytes, _MOST_OF_BASELINE_BYTES),
            ("non-GEMM bytes, of torchtitan's", "non_gemm_bytes", titan_bytes, 1),
            ("peak memory, of torchtitan's", "peak_memory_bytes", titan_peak, _MOST_OF_TORCHTITANS_MEMORY),
        ]
    checks = []
    for name, figure, whole, most in bars:
        value = ours[figure] / whole if ours.get(figure) and whole else None
        verdict = "not counted" if value is None else "met" if value <= most else "MISSED"
        checks.append({"name": name, "value": value, "most": most, "verdict": verdict})
    return checks


def show(name: str, found: Counts | str, kernels: int) -> None:
    if isinstance(found, str):
        print(f"  {name:<40}failed: {found}", flush=True)
        return
    cells = (
        "-" if found[key] is None else format(found[key] / unit, form) for key, (_, unit, form) in _COLUMNS.items()
    )
    print(f"  {name:<40}" + "".join(f"{cell:>13}" for cell in cells), flush=True)
    others = [(kernel, each) for kernel, each in found["kernels"].items() if not each["gemm"]]
    for kernel, each in others[:kernels]:
        print(f"    {kernel[:37]:<38}{each['launches']:>13,}{each['bytes'] / 1e9:>13,.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(COUNTED_ROWS)}. Default: all")
    parser.add_argument("--hardware", default=COUNTS_HARDWARE, help="default: %(default)s, which the targets are for")
    parser.add_argument("--with", dest="extra", nargs="+", default=[], metavar="OVERRIDE", help="changes every row")
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    parser.add_argument("--kernels", type=int, default=0, metavar="N", help="also list the largest non-GEMM kernels")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(COUNTED_ROWS):
        parser.error(f"no row {min(unknown)}")
    return arguments


def main() -> int:
    arguments, failed = parse_arguments(), False
    rows = {name: COUNTED_ROWS[name] for name in arguments.rows or COUNTED_ROWS}
    target = [f"hardware={arguments.hardware}", *arguments.extra, "gpus=1"]
    specs = {name: compose_spec([*row.overrides.split(), *target]) for name, row in rows.items()}
    search = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | null_gpu_environment(next(iter(specs.values())).hardware) | {"PYTHONPATH": search}
    report: dict[str, Any] = {"basis": "rehearsed", "overrides": target, "rows": {}}
    print(f"Counts for one step, rehearsed on a null {arguments.hardware}. They are no speeds.")
    for name, row in rows.items():
        print(f"{name:<42}" + "".join(f"{heading:>13}" for heading, _, _ in _COLUMNS.values()))
        sides = {}
        for entry, side, variant, more in entries(row, specs[name]):
            if side == "ours" or not arguments.ours:
                sides[entry] = count(side, variant, [*row.overrides.split(), *target, *more.split()], environment)
                show(entry, sides[entry], arguments.kernels)
        as_defined = arguments.hardware == COUNTS_HARDWARE and not arguments.extra
        checks = judge(row, sides) if as_defined else []
        checks = [each for each in checks if not (arguments.ours and "torchtitan" in each["name"])]
        for each in checks:
            value = "" if each["value"] is None else f"{each['value']:,.4g}"
            print(f"  {each['name']:<40}{value:>13}  at most {each['most']:,}: {each['verdict']}")
        failed |= any(isinstance(each, str) for each in sides.values()) or any(c["verdict"] != "met" for c in checks)
        report["rows"][name] = {"sides": sides, "checks": checks}
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
