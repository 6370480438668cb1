"""`harness run`."""

import argparse
import contextlib
from collections.abc import Sequence
from importlib.util import find_spec

from harness.cli.arguments import add_job_arguments
from harness.cli.describe import print_result
from harness.cli.jobs import check_memory, jobs_from, print_configs, swept_keys
from harness.cli.main import EXIT_FAILED
from harness.cli.output import note, print_json
from harness.cli.progress import Progress
from harness.cli.sweep import print_sweep
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.machine import find_launcher
from harness.config.server import ServerSpec
from harness.measure.bench import bench_config
from harness.results.record import Result
from harness.results.store import Store
from harness.session.goodput import process_started_unix_s
from harness.session.job import follow_job, record_refusal, run_job

add_arguments = add_job_arguments


def execute(arguments: argparse.Namespace) -> int:
    return run_jobs(arguments, jobs_from(arguments, arguments.words, here=True))


def run_jobs(arguments: argparse.Namespace, jobs: Sequence[Job], bench: bool = False) -> int:
    if arguments.cfg:
        return print_configs(arguments, jobs)
    runs = [job for job in jobs for _ in range(job.repeats)]
    several = arguments.multirun or len(runs) > 1
    launcher = find_launcher()
    if launcher and any(job.server for job in jobs):
        if launcher.world_size > 1:
            raise InputError(f"each of {launcher.name}'s {launcher.world_size} tasks would load the server. Start one.")
    elif launcher:
        if several:
            raise InputError(
                f"a sweep or repeats cannot run under {launcher.name}, because each point needs fresh ranks. "
                f"Drop {launcher.name} and write gpus={launcher.world_size}, or use `harness submit slurm`."
            )
        if launcher.rank != 0 and (spec := runs[0].spec):
            return 0 if follow_job(spec, Progress(spec), bench) else EXIT_FAILED

    results = []
    for number, job in enumerate(runs, start=1):
        if several:
            note(f"[{number}/{len(runs)}] {' '.join(job.overrides)}")
        store = Store(job.store or arguments.store)
        result = _run(job, store, bench, refusal_is_a_result=len(jobs) > 1, alone=not several)
        results.append(result)
        note(f"{result.status}: {result.error}" if result.error else "done")
        note(f"run folder: {store.root / result.id}")
        if result.status == "interrupted":
            break
    _print(arguments, results, several, swept_keys(jobs))
    return 0 if all(result.status == "ok" for result in results) else EXIT_FAILED


def _run(job: Job, store: Store, bench: bool, refusal_is_a_result: bool, alone: bool) -> Result:
    config = bench_config(job.config) if bench else job.config
    try:
        if job.server:
            return _run_against_server(job.server, store)
        if job.spec is None:
            return record_refusal(config, str(job.refusal), store)
        if not bench:
            check_memory(job.spec)
        with contextlib.nullcontext(Progress(job.spec)) if bench else Progress(job.spec) as progress:  # it has no steps
            started = process_started_unix_s() if alone and job.spec.recovers else None
            return run_job(job.spec, store, progress, bench, started=started)
    except InputError as error:
        if not refusal_is_a_result:
            raise
        return record_refusal(config, str(error), store)


def _run_against_server(server: ServerSpec, store: Store) -> Result:
    if not find_spec("aiohttp"):  # an offline GPU node may lack it, and other runs need none
        raise InputError("infer.endpoint needs the aiohttp package: pip install aiohttp.")
    from harness.session.server import run_server_job

    return run_server_job(server, store, note)


def _print(arguments: argparse.Namespace, results: Sequence[Result], several: bool, swept: Sequence[str]) -> None:
    if arguments.json:
        print_json([result.to_dict() for result in results] if several else results[0].to_dict())
    elif several:
        print_sweep(results, swept)
    else:
        print_result(results[0])
