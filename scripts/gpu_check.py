#!/usr/bin/env python3
"""The acceptance run for a GPU node. It works offline, and writes DIR/report.json and DIR/results.tar.gz.

Each case runs in a process of its own, the most important first: timed ones alone, the others side by side. Run it
again with the same --out to go on where it stopped. Exit status: 0 no case failed, 1 a case failed, 2 bad input.
"""

import argparse
import dataclasses
import fnmatch
import functools
import json
import math
import os
import signal
import sys
import tempfile
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from gpu_cases import CASES  # noqa: E402
from gpu_cases.framework import Node, run_here  # noqa: E402
from gpu_cases.processes import end_with_the_check  # noqa: E402
from gpu_cases.report import Report  # noqa: E402
from gpu_cases.schedule import TASK_LIMIT_S, Scheduler, Task, Verdict  # noqa: E402
from gpu_cases.tasks import VERDICT, RunningTask, case_task  # noqa: E402
from gpu_cases.warmups import CompileCache, name_of, warm  # noqa: E402
from peers.sides import MEGATRON_LM, point_at_megatron_lm  # noqa: E402

from harness.config.errors import InputError  # noqa: E402
from harness.config.machine import has_null_gpu, host_memory_bytes, probe  # noqa: E402

STOP_GRACE_S = 5
HOST_BYTES_A_CORE = 4 * 2**30  # assumed for a task's processes, with CUDA's libraries loaded
REHEARSED_GPUS = 2  # enough for every case
WARMUPS = {name_of(warmup): warmup for case in CASES.values() for warmup in case.warmups}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the report and the archive go")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="names or patterns of cases, such as 'torch_fp8*'")
    parser.add_argument("--minutes", type=float, help="stop within this time; what is left stays pending")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--cpu", action="store_true", help="rehearse on tiny models; nothing is learnt about a GPU")
    mode.add_argument("--rehearse", nargs="?", const="h100", metavar="HARDWARE", help="on the null GPU; default: h100")
    parser.add_argument("--gpus", type=int, metavar="N", help=f"of a rehearsal's node; default: {REHEARSED_GPUS}")
    parser.add_argument("--cores", type=int, metavar="N", help="for the cases that run side by side; default: all")
    parser.add_argument("--alone", action="store_true", help="run every case alone, so that each keeps its speeds")
    parser.add_argument("--megatron-lm", metavar="DIR", help=f"a checkout of it, as a peer; default: ${MEGATRON_LM}")
    parser.add_argument("--again", action="store_true", help="also run the cases that have finished")
    parser.add_argument("--wheels", type=Path, metavar="DIR", help="from scripts/make_wheels; default: wheels/")
    parser.add_argument("--list", action="store_true", help="list the cases and stop")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    parser.add_argument("--shared", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    patterns = [pattern for word in arguments.only or ["*"] for pattern in word.split(",")]
    if unmatched := [pattern for pattern in patterns if not fnmatch.filter(CASES, pattern)]:
        parser.error(f"no case matches {unmatched[0]}; see --list")
    arguments.names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)]
    if arguments.out is None and not arguments.list:
        parser.error("--out is needed")
    if arguments.minutes is not None and not arguments.minutes > 0:
        parser.error("--minutes must be above 0")
    if any(count is not None and count < 1 for count in (arguments.cores, arguments.gpus)):
        parser.error("--cores and --gpus must be at least 1")
    if arguments.gpus and not arguments.rehearse:
        parser.error("--gpus is for --rehearse. CUDA_VISIBLE_DEVICES picks real ones")
    if arguments.wheels and not any(arguments.wheels.glob("*.whl")):
        parser.error(f"{arguments.wheels} holds no wheels; scripts/make_wheels makes them")
    return arguments


def find_node(arguments: argparse.Namespace, variables: dict[str, str]) -> tuple[Node, int]:
    """With the memory of its smallest GPU."""
    if arguments.cpu:
        return Node(arguments.out, gpu=None, gpus=0, capability=0.0), 0
    gpus = probe(variables).gpus
    if not gpus:
        raise InputError(f"{probe(variables).why_no_gpu}. --rehearse and --cpu rehearse the cases without a GPU.")
    node = Node(arguments.out, gpus[0].name, len(gpus), gpus[0].compute_capability, arguments.rehearse)
    return node, min(gpu.memory_bytes for gpu in gpus)


def unpack_wheels(wheels: Path, site: Path) -> dict[str, str]:
    """Gives the variables with which a task finds them. This process needs them too, to estimate memory."""
    for wheel in sorted(wheels.glob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    sys.path.insert(1, str(site))
    paths = [str(ROOT), str(site), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HF_HUB_OFFLINE": "1"}


def null_gpu_variables(arguments: argparse.Namespace) -> dict[str, str]:
    if not arguments.rehearse:
        if not arguments.cpu and has_null_gpu({}):
            raise InputError("this process is on the null GPU, where nothing can be judged. Add --rehearse.")
        return {}
    from harness.config.compose import compose_spec
    from harness.launch.null_gpu import null_gpu_environment

    hardware = compose_spec([f"hardware={arguments.rehearse}", "device=cuda", "precision=fp32"]).hardware
    return null_gpu_environment(hardware, arguments.gpus or REHEARSED_GPUS)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(min(cores, host_memory_bytes() // HOST_BYTES_A_CORE), 1)


def line(name: str, verdict: Verdict) -> str:
    unjudged = verdict.get("not_judged") and f"not judged: {'; '.join(verdict['not_judged'])}"
    said = verdict.get("detail") or unjudged or json.dumps(verdict.get("figures", {}))
    return f"{verdict['status']:<9} {name:<26} {said}"


def run_task(arguments: argparse.Namespace) -> None:
    """In the task's own process."""
    end_with_the_check()
    node = dataclasses.replace(find_node(arguments, {})[0], shared=arguments.shared, cores=arguments.cores)
    name = arguments.case
    check = functools.partial(warm, WARMUPS[name]) if name in WARMUPS else CASES[name].check
    (arguments.out / VERDICT).write_text(json.dumps(run_here(check, node)))


def due_tasks(arguments: argparse.Namespace, node: Node, report: Report, cache: CompileCache | None) -> list[Task]:
    """Marks in the report those that this node cannot run. What it lacked in an earlier call may be there now."""

    def is_warm(name: str) -> bool:
        """A rehearsal is there to run the code, whatever an earlier one left in the cache."""
        rehearsed = not arguments.again and report.warmups.get(name, {}).get("status") == "rehearsed"
        return rehearsed if node.null_gpu else bool(cache and cache.holds(name))

    tasks = []
    for case in (CASES[name] for name in arguments.names):
        earlier = report.cases[case.name]
        if not arguments.again and earlier["status"] not in ("pending", "failed", "skipped"):
            continue
        if why := case.unsupported(node):
            report.cases[case.name] = {"status": "skipped", "detail": why}
            if arguments.again or report.cases[case.name] != earlier:
                print(line(case.name, report.cases[case.name]), flush=True)
            continue
        if earlier["status"] == "skipped":
            report.cases[case.name] = {"status": "pending"}
        alone = arguments.alone or cache is None
        cold = [each for each in case.warmups if not is_warm(name_of(each))]
        failed_before = earlier["status"] == "failed" and not arguments.again
        tasks.append(case_task(case, node, [] if alone else cold, alone, failed_before))
    report.save()
    return tasks


def check(arguments: argparse.Namespace, scratch: Path) -> int:
    deadline = time.monotonic() + (arguments.minutes or math.inf) * 60 - STOP_GRACE_S
    point_at_megatron_lm(arguments.megatron_lm)
    os.environ |= unpack_wheels(arguments.wheels or ROOT / "wheels", scratch / "site")
    null_gpu = null_gpu_variables(arguments)
    node, memory_bytes = find_node(arguments, null_gpu)
    cache = CompileCache(os.environ | null_gpu, node) if node.gpu else None
    environment = os.environ | null_gpu | (cache.variables if cache else {})
    (scratch / "archive").mkdir()
    report = Report(arguments.out, scratch / "archive", node, CASES)
    mode = ["--cpu"] if arguments.cpu else ["--rehearse", node.null_gpu] if node.null_gpu else []
    cores, failed_warmups = arguments.cores or usable_cores(), []

    def start(task: Task) -> RunningTask:
        if cache and task.alone:
            cache.forget_tuning()
        command = [sys.executable, __file__, *mode, "--cores", str(1 if task.alone else min(task.cores, cores))]
        return RunningTask(task, command, environment, scratch / task.name)

    def record(task: Task, verdict: Verdict) -> None:
        report.keep(scratch / task.name)
        if not task.is_warmup:
            report.cases[task.name] = verdict
        else:
            report.warmups[task.name] = dataclasses.asdict(WARMUPS[task.name]) | verdict
            if verdict["status"] == "failed":
                failed_warmups.append(task.name)
            elif cache and verdict["status"] != "pending":
                cache.note(task.name)
        report.save()
        if not task.is_warmup or verdict["status"] == "failed":
            print(line(task.name, verdict), flush=True)

    hurried = bool(node.gpu) and not node.null_gpu
    limit_s = TASK_LIMIT_S * (2 if node.null_gpu else 1)  # a login node's cores are slower, and shared
    scheduler = Scheduler(start, record, cores, memory_bytes, deadline, hurried, limit_s)
    scheduler.run(due_tasks(arguments, node, report, cache))

    statuses = [report.cases[name]["status"] for name in arguments.names]
    kinds = ("rehearsed" if node.null_gpu else "passed", "failed", "skipped", "pending")
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in kinds)
    counts += f"; {len(failed_warmups)} warm-up(s) failed" if failed_warmups else ""
    place = f"Rehearsal on a null {node.gpu}" if node.null_gpu else node.gpu or "CPU rehearsal"
    print(f"{place}: {counts}. Report: {report.path}")
    # On a GPU, a case whose warm-up failed compiles for itself.
    return int("failed" in statuses or bool(failed_warmups and node.null_gpu))


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        for case in (CASES[name] for name in arguments.names):
            manner = f"{'first' * case.first:<5} {'alone' if case.alone else 'shared':<6}"
            print(f"{case.name:<26} {manner} {case.purpose}")
        return 0
    if arguments.case:
        run_task(arguments)
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
            return check(arguments, Path(scratch))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except KeyboardInterrupt:
        raise SystemExit("interrupted; the same command goes on from here") from None
