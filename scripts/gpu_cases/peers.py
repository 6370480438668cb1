"""The GPU rows of bench_peers.py. A target that is missed, or a peer that is absent, fails the case."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from peers.rows import ROWS, is_quick, variants

from gpu_cases import warmups
from gpu_cases.framework import Figures, Node, Warmup, expect

_SCRIPT = Path(__file__).parents[1] / "bench_peers.py"


def row_case(name: str, quick: bool) -> Callable[[Node], Figures]:
    def check(node: Node) -> Figures:
        report = node.folder / "peers.json"
        options = ["--rounds", "5", *["--quick"] * quick, *["--no-ceilings"] * node.shared]
        done = subprocess.run([sys.executable, _SCRIPT, name, *options, "--json", report])
        expect(report.exists(), f"bench_peers.py exited with status {done.returncode} and no report")
        found = json.loads(report.read_text())
        row = found["rows"][name]
        tried = {f"{side}, {way}": each for side, ways in row["sides"].items() for way, each in ways.items()}
        crashed = {entry: why for entry, why in tried.items() if isinstance(why, str)}
        figures = found["ceilings"].get("cuda", dict.fromkeys(("matmul_tflops", "copy_gb_per_s")))
        figures |= {each["name"]: each for each in row["checks"]} | {"tried": list(tried), "crashed": crashed}
        expect(not (crashed and done.returncode), f"these sides did not run: {crashed}; the rest gave {figures}")
        node.judge("the row's targets", not done.returncode, f"not every target was met: {figures}")
        return figures

    return check


def row_warmups(name: str) -> tuple[Warmup, ...]:
    row = ROWS[name]
    ours = [row.overrides, *[f"{row.overrides} precision=bf16"] * ("our_bf16" in row.targets)]
    if "infer." in row.overrides:
        return tuple(map(warmups.serving, ours))
    theirs = [
        warmups.training(row.overrides, side, variant)
        for side in sorted(row.targets.keys() & {"peft", "torchtitan", "transformers"})
        for variant in variants(side, row, on_gpu=True)
        if is_quick(side, variant) and "eager" not in variant
    ]
    return (*map(warmups.training, ours), *theirs)
