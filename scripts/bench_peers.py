"""Runs the harness and its peers in turn on the same work, each at its best, and gives the ratios.

python scripts/bench_peers.py [ROW ...] [--rounds N] [--json FILE] [--with OVERRIDE ...]
"""

import argparse
import contextlib
import itertools
import json
import math
import multiprocessing
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from peers import sides
from peers.rows import ROWS, Row, variants

from harness.config.compose import compose_spec
from harness.config.machine import probe
from harness.config.spec import Spec
from harness.estimate.flops import flops_per_token
from harness.estimate.parameters import total_parameters
from harness.estimate.serving import serving_bytes
from harness.launch.environment import CPU_DEFAULTS

_SPAWN = multiprocessing.get_context("spawn")
Rounds = dict[str, dict[str, list[dict[str, float]] | str]]  # side: variant: its rounds, or why it failed


@contextlib.contextmanager
def started(side: str, variant: str, spec: Spec, warmup_calls: int) -> Iterator[Any]:
    """A pipe to the side once it is warm, or why it did not get there."""
    pipe, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=sides.serve, args=(theirs, side, variant, spec, warmup_calls))
    process.start()
    theirs.close()
    try:
        ready = ask(pipe)
        if ready.get("parameters") not in (None, total_parameters(spec.model)):
            ready = {"error": f"it has {ready['parameters']:,} parameters, and ours {total_parameters(spec.model):,}"}
        yield ready.get("error", pipe)
    finally:
        with contextlib.suppress(OSError):
            pipe.send(0)
        process.join(10)
        process.kill()


def ask(pipe: Any, calls: int = 0) -> dict[str, Any]:
    try:
        if calls:
            pipe.send(calls)
        return pipe.recv()
    except (EOFError, OSError):
        return {"error": "its process died"}


def measure(row: Row, overrides: list[str], device: str, rounds: int | None) -> tuple[Spec, Rounds]:
    """On a CPU the sides take turns in each round. Two would not fit on a GPU, so there each takes all its rounds."""
    spec, on_gpu = compose_spec([*overrides, f"device={device}", "gpus=1"], here=True), device == "cuda"
    entries = [(side, variant) for side in ("ours", *row.targets) for variant in variants(side, row, on_gpu)]
    trains = not (spec.serves or row.memory)
    calls = 10 if trains and on_gpu else 1
    # A shared host's speed changes within seconds, so on a CPU the turns are short and many.
    rounds = rounds or (101 if trains and not on_gpu else 7)
    found: Rounds = {side: {} for side, _ in entries}
    for group in [[entry] for entry in entries] if on_gpu or row.memory else [entries]:
        with contextlib.ExitStack() as stack:
            pipes = {}
            for side, variant in group:
                job = [*overrides, f"device={device}", "gpus=1", "precision=bf16"]
                own_spec = compose_spec(job) if side == "our_bf16" else spec
                pipe = stack.enter_context(
                    started(side, variant, own_spec, warmup_calls=max(calls, 5) if trains else 1)
                )
                found[side][variant] = pipe if isinstance(pipe, str) else []
                pipes[side, variant] = pipe
            for _ in range(1 if row.memory else rounds):
                for (side, variant), pipe in pipes.items():
                    if isinstance(taken := found[side][variant], list):
                        answer = ask(pipe, calls)
                        found[side][variant] = answer.get("error") or [*taken, answer]
    return spec, found


def judge(row: Row, spec: Spec, found: Rounds, ceilings: dict[str, float]) -> dict[str, Any]:
    tokens = spec.infer.concurrency * spec.infer.output_len if spec.serves else spec.tokens_per_step
    figures: dict[str, dict[str, Any]] = {side: {} for side in found}
    for side, tried in found.items():
        for variant, rounds in tried.items():
            figures[side][variant] = (
                rounds
                if isinstance(rounds, str)
                else [each["memory_bytes"] / 2**30 if row.memory else tokens / each["time_s"] for each in rounds]
            )
    best = {
        side: (min if row.memory else max)(ran, key=median)
        for side, tried in figures.items()
        if (ran := [values for values in tried.values() if not isinstance(values, str)])
    }
    checks = []
    for peer, target in row.targets.items():
        ratios = [a / b for a, b in zip(best.get("ours", ()), best.get(peer, ()), strict=False)]
        checks.append(check(f"against {peer}", ratios, target, at_most=row.memory))
    rates = [] if row.memory else best.get("ours", [])
    if spec.serves:
        held, infer = serving_bytes(spec), spec.infer
        a_step = held.always_read + infer.concurrency * held.a_position * (infer.input_len + infer.output_len / 2)
        if row.least_bandwidth_share:  # the prefill is timed too, and counts as one step
            shares = [rate / infer.concurrency * a_step / 1e9 / ceilings["copy_gb_per_s"] for rate in rates]
            checks.append(check("of the copy's bandwidth", shares, row.least_bandwidth_share))
    elif not row.memory:
        tflops = [rate * flops_per_token(spec.model, spec.train.seq_len) / 1e12 for rate in rates]
        checks.append(check("of the product's rate", [each / ceilings["matmul_tflops"] for each in tflops], None))
        if row.least_mfu:
            peak = spec.hardware.bf16_tflops
            checks.append(check("MFU", [each / peak for each in tflops] if peak else [], row.least_mfu))
    return {"unit": "GiB" if row.memory else "tokens/s", "sides": figures, "checks": checks}


def check(name: str, values: list[float], target: float | None, at_most: bool = False) -> dict[str, Any]:
    if not values:
        return {"name": name, "value": None, "range": None, "ci95": None, "target": target, "verdict": "not measured"}
    value = median(values)
    verdict = "" if target is None else "met" if (value <= target if at_most else value >= target) else "MISSED"
    spread = {"range": [min(values), max(values)], "ci95": median_interval(values)}
    return {"name": name, "value": value, **spread, "target": target, "verdict": verdict}


def median_interval(values: list[float]) -> list[float] | None:
    """The sign test's 95% interval, which takes rounds to be independent. Five values or fewer have none."""
    count, ordered = len(values), sorted(values)
    below = itertools.accumulate(math.comb(count, rank) / 2**count for rank in range(count))
    outside = sum(chance <= 0.025 for chance in below)
    return [ordered[outside - 1], ordered[-outside]] if outside else None


def show(name: str, outcome: dict[str, Any]) -> None:
    print(name)
    for side, tried in outcome["sides"].items():
        for variant, values in tried.items():
            figure = f"failed: {values}" if isinstance(values, str) else f"{median(values):10,.2f} {outcome['unit']}"
            print(f"  {f'{side}, {variant}':<36}{figure}")
    for each in outcome["checks"]:
        spread = "{:10.2f}  ({:.2f} to {:.2f})".format(each["value"], *each["range"]) if each["range"] else ""
        spread += "  95%: {:.2f} to {:.2f}".format(*each["ci95"]) if each["ci95"] else ""
        target = f"  target {each['target']}: " if each["target"] else ""
        print(f"  {each['name']:<36}{spread}{target}{each['verdict']}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}. Default: those for this machine")
    parser.add_argument("--rounds", type=int, help="default: 101 for training on a CPU, else 7")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--with", dest="extra", nargs="+", default=[], metavar="OVERRIDE", help="changes every row")
    arguments = parser.parse_args()
    here = "cuda" if probe({}).gpus else "cpu"
    names = arguments.rows or [name for name, row in ROWS.items() if row.device in (here, "any")]
    for name in names:
        if name not in ROWS or (ROWS[name].device == "cuda" and here == "cpu"):
            parser.error(f"{name} needs a GPU" if name in ROWS else f"no row {name}")
    os.environ |= CPU_DEFAULTS | os.environ  # every side gets what our ranks get
    report: dict[str, Any] = {"ceilings": {}, "rows": {}, "overrides": arguments.extra}
    for name in names:
        row = ROWS[name]
        device = here if row.device == "any" else row.device
        if device not in report["ceilings"]:
            with _SPAWN.Pool(1) as pool:
                ceilings = report["ceilings"][device] = pool.apply(sides.ceilings, [device])
            print(
                f"{device}: products {ceilings['matmul_tflops']:.3g} TFLOP/s, copy {ceilings['copy_gb_per_s']:.3g} GB/s"
            )
        measured = measure(row, [*row.overrides.split(), *arguments.extra], device, arguments.rounds)
        report["rows"][name] = judge(row, *measured, report["ceilings"][device])
        show(name, report["rows"][name])
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(any(each["verdict"] not in ("met", "") for row in report["rows"].values() for each in row["checks"]))


if __name__ == "__main__":
    sys.exit(main())
