"""Times `harness jobs` over many jobs in a real, private Slurm, which needs root. Exits 1 on a missed target.

python scripts/bench_jobs.py [--jobs 1000]
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

from harness.config.compose import compose_spec
from harness.results.store import Store
from harness.session.storing import begin_result
from harness.session.submission import job_document, submit

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
support = importlib.import_module("tests.support.slurm")

TARGET_S, ROUNDS, RUNNING = 3, 5, 32
_TRAINING = """#!/bin/sh
seq -f 'step %g/9000  loss 5.0000  0.100 s  1,280 tokens/s  so far 1,280 tokens/s, 400 s left' 5000
exec sleep 3600
"""
_HELD = "#!/bin/sh\n#SBATCH --hold\n"


def fill(folder: str, count: int) -> None:
    """The records are those of a real job, and the scripts only write a log."""
    spec = compose_spec(["device=cpu", "model=tiny_moe"])
    for index in range(count):
        document = job_document(spec, [f"seed={index}"])
        submit(Store(folder), begin_result(spec).id, document, _TRAINING if index < RUNNING else _HELD)


def timed(slurm: Any, folder: str, title: str, rounds: int) -> float:
    times_s = []
    for _ in range(rounds):
        began = time.perf_counter()
        table = slurm.run(sys.executable, "-m", "harness", "jobs", "--store", folder).stdout
        times_s.append(time.perf_counter() - began)
    states = Counter(row.split()[2] for row in table.splitlines()[1:])
    print(f"{title}: {median(times_s):.2f} s over {dict(states)}")
    return median(times_s)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--fill", metavar="STORE", help=argparse.SUPPRESS)  # the part that runs in Slurm's network
    arguments = parser.parse_args()
    if arguments.fill:
        fill(arguments.fill, arguments.jobs)
        return 0
    with tempfile.TemporaryDirectory() as folder, support.private_slurm() as slurm:
        subprocess.run(
            [*slurm.prefix, sys.executable, __file__, f"--jobs={arguments.jobs}", f"--fill={folder}"], check=True
        )
        queued_s = timed(slurm, folder, "in the queue", ROUNDS)
        slurm.run("scancel", "--partition=all")
        slurm.drain()
        timed(slurm, folder, "once, as it stores a result for each cancelled job", 1)
        over_s = timed(slurm, folder, "over", ROUNDS)
    print(
        f"target: {TARGET_S} s, the median of {ROUNDS}; load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs"
    )
    return int(max(queued_s, over_s) > TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
