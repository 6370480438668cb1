"""Runs jobs on this machine: `run`, `sweep`, and what happens to repeats, refused points and interrupts."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from harness.api.calls import Log, PathName, silent
from harness.api.jobs import check_memory, checked_jobs, say_what_is_left_out, store_of
from harness.api.searching import run_search, with_room_for
from harness.api.stores import StoreName
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.load_search import searches
from harness.config.machine import find_launcher
from harness.config.overrides import key_of
from harness.config.rehearsal import Rehearsal
from harness.config.server import ServerSpec
from harness.config.spec import Spec
from harness.results.load_curves import LOAD_SETTINGS
from harness.results.record import REHEARSED, Result
from harness.results.searches import Outcome, stored_answer
from harness.results.store import Store
from harness.session.job import run_job
from harness.session.progress import ProgressLines, Watcher
from harness.session.storing import record_refusal

Watch = Callable[[Spec], contextlib.AbstractContextManager[Watcher]]  # shows one job's progress while it runs


def run(*overrides: str, store: StoreName = None, config_dir: PathName | None = None, log: Log = silent) -> Result:
    """Runs one job and stores its Result, as `harness run` does.

    A run that fails or is interrupted comes back with that `status`. Bad input raises InputError and stores nothing.
    """
    jobs = _own_jobs(overrides, config_dir, sweep=False)
    if jobs[0].suite:
        raise InputError("a suite gives a result for each job, and harness.run returns one. Call harness.sweep.")
    if searches(jobs[0].config):
        raise InputError("infer.search gives a result for each load, and harness.run returns one. Call harness.sweep.")
    if (repeats := jobs[0].repeats) > 1:
        raise InputError(f"repeats={repeats} gives {repeats} results, and harness.run returns one. Call harness.sweep.")
    return run_jobs(jobs, store, log)[0]


def sweep(
    *overrides: str, store: StoreName = None, config_dir: PathName | None = None, log: Log = silent
) -> list[Result]:
    """Runs each point and each repeat in turn, as `harness run -m` does.

    A point that cannot start is stored as failed, and the sweep goes on. An interrupted run is the last.
    With `infer.search=true`, each result has its search's answer in `method["search"]["answer"]`.
    """
    return run_jobs(_own_jobs(overrides, config_dir, sweep=True), store, log, sweep=True)


def run_jobs(
    jobs: Sequence[Job],
    store: StoreName,
    log: Log,
    *,
    sweep: bool = False,
    watch: Watch | None = None,
    started: float | None = None,
) -> list[Result]:
    """Runs jobs from any number of compositions. A lone goodput job counts from `started`, in Unix seconds."""
    several = is_several(jobs, sweep)
    check_launcher(jobs, sweep)
    if any(job.server for job in jobs) and not find_spec("aiohttp"):  # an offline GPU node may lack it
        raise InputError("infer.endpoint needs the aiohttp package: pip install aiohttp.")
    if jobs[0].suite:
        from harness.api.suites import begin_round  # other runs need not load the schedulers

        begin_round(jobs, store_of(jobs[0], store))

    def start(job: Job, store: Store) -> Result:
        if job.server:
            return _run_against_server(job.server, store, log)
        spec = _spec_of(job)
        check_memory(spec, log)
        with watch(spec) if watch else contextlib.nullcontext(ProgressLines(spec, log)) as watcher:
            return run_job(spec, store, watcher, started=None if several else started)

    numbered = several and (len(jobs) > 1 or not searches(jobs[0].config))
    return _in_turn(_sized_alike(jobs), start, store, log, numbered=numbered, basis="measured")


def rehearse_jobs(jobs: Sequence[Job], store: StoreName, log: Log, *, sweep: bool = False) -> list[Result]:
    from harness.session.rehearsal.job import rehearse_job  # a run need not load the null GPU's builder

    def start(job: Job, store: Store) -> Result:
        return rehearse_job(_spec_of(job), job.rehearsal or Rehearsal(), store, log)

    return _in_turn(jobs, start, store, log, numbered=is_several(jobs, sweep), basis=REHEARSED)


def is_several(jobs: Sequence[Job], sweep: bool) -> bool:
    return sweep or any(job.suite or searches(job.config) for job in jobs) or sum(job.repeats for job in jobs) > 1


def check_launcher(jobs: Sequence[Job], sweep: bool) -> None:
    """Refuses what cannot run under torchrun or srun, if one of them started this process."""
    if not (launcher := find_launcher()):
        return
    if any(job.server for job in jobs):
        if launcher.world_size > 1:
            raise InputError(f"each of {launcher.name}'s {launcher.world_size} tasks would load the server. Start one.")
    elif is_several(jobs, sweep):
        search = any(searches(job.config) for job in jobs)
        raise InputError(
            f"{'infer.search' if search else 'a sweep or repeats'} cannot run under {launcher.name}, because each "
            f"point needs fresh ranks. Drop {launcher.name} and write gpus={launcher.world_size}"
            + ("." if search else ", or use `harness submit slurm`.")
        )


def _own_jobs(overrides: Sequence[str], config_dir: PathName | None, sweep: bool) -> list[Job]:
    if (launcher := find_launcher()) and launcher.world_size > 1:  # only one of them would have a Result to return
        raise InputError(
            f"this program is one of {launcher.name}'s {launcher.world_size} tasks, and the Python API starts its own "
            f"ranks. Start it once with gpus={launcher.world_size}, or put `harness run` under {launcher.name}."
        )
    return checked_jobs(overrides, here=True, sweep=sweep, config_dir=config_dir)


def _in_turn(
    jobs: Sequence[Job], start: Callable[[Job, Store], Result], store: StoreName, log: Log, numbered: bool, basis: str
) -> list[Result]:
    runs = [job for job in jobs for _ in range(job.repeats)]
    results: list[Result] = []
    say_what_is_left_out(jobs, log)
    for serves, stretch in itertools.groupby(enumerate(runs, start=1), lambda run: _shares_server(run[1])):
        with _servers_kept() if serves else contextlib.nullcontext():  # any other job needs the server's GPUs back
            for number, job in stretch:
                if numbered:
                    log(f"[{number}/{len(runs)}] {job.title}")
                results += _results_of(job, start, store_of(job, store), log, basis, alone=len(jobs) == 1)
                last = results[-1]
                if last.status == "interrupted" or stored_answer(last).get("outcome") == Outcome.INTERRUPTED:
                    return results
    return results


def _results_of(
    job: Job, start: Callable[[Job, Store], Result], store: Store, log: Log, basis: str, alone: bool
) -> list[Result]:
    try:
        if searches(job.config):
            return run_search(job, start, store, log)
        result = start(job, store)
    except InputError as error:
        if alone:
            raise
        result = record_refusal(job.config, str(error), store, basis)
    log(f"{result.status}: {result.error}" if result.error else "done")
    log(f"run folder: {store.root / result.id}")
    return [result]


def _shares_server(job: Job) -> bool:
    """Each run of a dataset sends the same prompts, which a server that was kept would answer from its cache."""
    return bool(job.server and job.server.infer.serve and not job.server.infer.dataset)


def _servers_kept() -> contextlib.AbstractContextManager[None]:
    from harness.session.server import servers_kept

    return servers_kept()


def _sized_alike(jobs: Sequence[Job]) -> list[Job]:
    """The loads of a grid meet one server, which has room for the highest."""

    def but_for_load(job: Job) -> tuple[str, ...]:
        return tuple(word for word in job.overrides if key_of(word) not in LOAD_SETTINGS)

    loads: dict[tuple[str, ...], list[int]] = {}
    for job in jobs:
        if job.server and not job.suite and not searches(job.config):
            loads.setdefault(but_for_load(job), []).append(job.server.infer.concurrency)
    grids = {key: max(grid) for key, grid in loads.items() if len(grid) > 1}
    return [with_room_for(job, most) if (most := grids.get(but_for_load(job))) else job for job in jobs]


def _spec_of(job: Job) -> Spec:
    if job.spec is None:
        raise InputError(str(job.refusal))
    return job.spec


def _run_against_server(server: ServerSpec, store: Store, log: Log) -> Result:
    from harness.session.server import run_server_job

    return run_server_job(server, store, log)
