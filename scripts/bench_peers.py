"""Runs the harness and its peers in turn on the same work, each at its best, and gives the ratios.

python scripts/bench_peers.py [ROW ...] [--rounds N] [--json FILE] [--with OVERRIDE ...] [--megatron-lm DIR] [--quick]
"""

import argparse
import contextlib
import functools
import itertools
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from peers import sides
from peers.contender import SPAWN, Contender
from peers.rows import ROWS, Row, is_quick, variants

from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.config.machine import probe
from harness.config.spec import Spec
from harness.estimate.finetuning import packed_flops_per_token
from harness.estimate.flops import flops_per_token
from harness.estimate.serving import serving_bytes
from harness.launch.environment import CPU_DEFAULTS
from harness.measure.null_driver import on_null_gpu
from harness.metrics.packing import synthetic_packs

Rounds = dict[str, dict[str, list[dict[str, float]] | str]]  # side: variant: its rounds, or why it failed
NOT_JUDGED = "not judged"
_ROUNDS = 7
_GPU_PASSES, _QUICK_PASSES = 10, 4  # the micro-batches in a round


def measure(
    row: Row,
    overrides: list[str],
    device: str,
    rounds: int | None,
    quick: bool = False,
    meanwhile: Callable[[], object] = lambda: None,
) -> tuple[Spec, Rounds]:
    """On a CPU the sides take turns in each round. Two would not fit on a GPU, so there each takes all its rounds."""
    job, on_gpu = [*overrides, f"device={device}", "gpus=1"], device == "cuda"
    spec = compose_spec(job, here=True)
    entries = [(side, variant) for side in ("ours", *row.targets) for variant in variants(side, row, on_gpu)]
    entries = [entry for entry in entries if not quick or not on_gpu or is_quick(*entry)]
    trains = not (spec.serves or row.memory)
    calls = math.ceil((_QUICK_PASSES if quick else _GPU_PASSES) / spec.micro_batches) if trains and on_gpu else 1
    rounds = 1 if row.memory else rounds or _ROUNDS
    found: Rounds = {side: {} for side, _ in entries}
    with contextlib.ExitStack() as stack:
        waiting, shared = [], False
        for side, variant in entries:
            own_spec = compose_spec([*job, "precision=bf16"]) if side == "our_bf16" else spec
            waiting.append(Contender(side, variant, own_spec, warmup_calls=max(calls, 5) if trains else 1))
            stack.callback(waiting[-1].dismiss)
        meanwhile()
        for contender in waiting:  # none may still be loading while another is timed
            contender.wait_until_loaded()
        while waiting:
            group, waiting = (waiting[:1], waiting[1:]) if on_gpu or row.memory else (waiting, [])
            for contender in group:
                contender.warm_up()
            for _, contender in itertools.product(range(rounds), group):
                contender.take_round(calls)
            for contender in group:
                contender.dismiss()
                # A side that waits may hold an idle context, which NVML counts too.
                shared |= not row.memory and any(each["others"] > len(waiting) for each in contender.rounds)
                found[contender.side][contender.variant] = contender.error or contender.rounds
    if shared:
        return spec, {side: dict.fromkeys(tried, "another process used the GPU") for side, tried in found.items()}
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
        checks.append(check(f"against {peer}", ratios, target if spec.device == "cuda" else None, at_most=row.memory))
    rates = [] if row.memory else best.get("ours", [])
    if spec.serves:
        held, infer = serving_bytes(spec), spec.infer
        a_step = held.always_read + infer.concurrency * held.a_position * (infer.input_len + infer.output_len / 2)
        if row.least_bandwidth_share:  # the prefill is timed too, and counts as one step
            shares = [rate / infer.concurrency * a_step / 1e9 / ceilings["copy_gb_per_s"] for rate in rates]
            checks.append(check("of the copy's bandwidth", shares, row.least_bandwidth_share))
    elif not row.memory:
        tflops = [rate * token_flops(spec) / 1e12 for rate in rates]
        checks.append(check("of the product's rate", [each / ceilings["matmul_tflops"] for each in tflops], None))
        if row.least_tflops:
            checks.append(check("TFLOP/s", tflops, row.least_tflops))
        if row.least_mfu:
            peak = spec.hardware.bf16_tflops
            checks.append(check("MFU", [each / peak for each in tflops] if peak else [], row.least_mfu))
    return {"unit": "GiB" if row.memory else "tokens/s", "sides": figures, "checks": checks}


def token_flops(spec: Spec) -> int:
    if spec.fine_tunes:
        return packed_flops_per_token(spec, synthetic_packs(spec).count())
    return flops_per_token(spec.model, spec.train.seq_len)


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


def as_rehearsed(outcome: dict[str, Any]) -> dict[str, Any]:
    """No kernel ran, so a side that reached its end has no figures, and no target is met or missed."""
    ran = {
        side: {variant: values if isinstance(values, str) else [] for variant, values in tried.items()}
        for side, tried in outcome["sides"].items()
    }
    checks = [check(each["name"], [], each["target"]) | {"verdict": NOT_JUDGED} for each in outcome["checks"]]
    return outcome | {"sides": ran, "checks": checks}


def show(name: str, outcome: dict[str, Any]) -> None:
    print(name)
    for side, tried in outcome["sides"].items():
        for variant, values in tried.items():
            figure = f"failed: {values}" if values else "ran on the null GPU"
            if values and not isinstance(values, str):
                figure = f"{median(values):10,.2f} {outcome['unit']}"
            print(f"  {f'{side}, {variant}':<44}{figure}")
    for each in outcome["checks"]:
        spread = "{:10.2f}  ({:.2f} to {:.2f})".format(each["value"], *each["range"]) if each["range"] else ""
        spread += "  95%: {:.2f} to {:.2f}".format(*each["ci95"]) if each["ci95"] else ""
        target = f"  target {each['target']}: " if each["target"] else ""
        print(f"  {each['name']:<44}{spread}{target}{each['verdict']}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}. Default: those for this machine")
    parser.add_argument("--rounds", type=int, help=f"default: {_ROUNDS}")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--with", dest="extra", nargs="+", default=[], metavar="OVERRIDE", help="changes every row")
    parser.add_argument("--megatron-lm", metavar="DIR", help=f"a checkout of it; default: ${sides.MEGATRON_LM}")
    parser.add_argument("--quick", action="store_true", help="on a GPU: short rounds, and no whole-model compile")
    parser.add_argument("--no-ceilings", action="store_true", help="for memory rows, which then time nothing")
    arguments = parser.parse_args()
    if any(override.lstrip("+").startswith("data.") for override in arguments.extra):
        parser.error("every side takes the same synthetic tokens. Drop the data. settings")
    here = "cuda" if probe({}).gpus else "cpu"
    try:
        checkout = sides.point_at_megatron_lm(arguments.megatron_lm)
    except InputError as error:
        parser.error(str(error))
    lacking = [name for name, row in ROWS.items() if "megatron_lm" in row.targets and not checkout]
    usual = [name for name, row in ROWS.items() if row.device in (here, "any") and name not in lacking]
    arguments.here, arguments.rows = here, arguments.rows or usual
    for name in arguments.rows:
        if name not in ROWS or (ROWS[name].device == "cuda" and here == "cpu"):
            parser.error(f"{name} needs a GPU" if name in ROWS else f"no row {name}")
        if name in lacking:
            parser.error(f"{name} needs --megatron-lm, a checkout of NVIDIA/Megatron-LM")
        if arguments.no_ceilings and not ROWS[name].memory:
            parser.error(f"{name} is set against the ceilings. Drop --no-ceilings")
    return arguments


def take_ceilings(device: str, known: dict[str, dict[str, float]], rehearsed: bool) -> None:
    if device not in known:
        with SPAWN.Pool(1) as pool:
            found = known[device] = pool.apply(sides.ceilings, [device])
        if not rehearsed:
            print(f"{device}: products {found['matmul_tflops']:.3g} TFLOP/s, copy {found['copy_gb_per_s']:.3g} GB/s")


def main() -> int:
    arguments, rehearsed, failed = parse_arguments(), on_null_gpu(), False
    os.environ |= CPU_DEFAULTS | os.environ  # every side gets what our ranks get
    ceilings: dict[str, dict[str, float]] = {}
    report: dict[str, Any] = {"ceilings": {} if rehearsed else ceilings, "rows": {}, "overrides": arguments.extra}
    report |= {"basis": "rehearsed" if rehearsed else "measured", "quick": arguments.quick}
    for name in arguments.rows:
        row = ROWS[name]
        device = arguments.here if row.device == "any" else row.device
        take = functools.partial(take_ceilings, device, ceilings, rehearsed) if not arguments.no_ceilings else tuple
        if device == "cpu":  # a GPU's can be taken while the sides load, but these need the cores
            take()
        overrides = [*row.overrides.split(), *arguments.extra]
        measured = measure(row, overrides, device, arguments.rounds, arguments.quick, meanwhile=take)
        outcome = judge(row, *measured, ceilings.get(device, {}))
        outcome = report["rows"][name] = as_rehearsed(outcome) if rehearsed else outcome
        show(name, outcome)
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=1) + "\n")
        if rehearsed:
            failed |= any(isinstance(each, str) for tried in outcome["sides"].values() for each in tried.values())
        else:
            failed |= any(each["verdict"] not in ("met", "") for each in outcome["checks"])
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
