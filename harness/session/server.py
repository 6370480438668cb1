"""Runs the job of a ServerSpec, and stores its Result."""

import asyncio
import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import Any, TypeVar

from harness.config.errors import InputError
from harness.config.server import ServerSpec, sized_for
from harness.config.spec import InferSpec
from harness.launch.ranks import Ending, catching_stop_signals
from harness.measure.system import describe_host, library_version
from harness.metrics.readings import split_missing
from harness.results.record import Result
from harness.results.store import RunFolder, Store
from harness.session.own_server import OwnServer, servers_kept, stop_kept_server
from harness.session.storing import save_result
from harness.workloads.server.api_key import ApiKey
from harness.workloads.server.client import open_client
from harness.workloads.server.connections import allow_connections
from harness.workloads.server.event_loop import run_loop
from harness.workloads.server.failures import Cause, Failure
from harness.workloads.server.gpus import LocalGpus
from harness.workloads.server.measurement import Measurement
from harness.workloads.server.outcome import ServerOutcome
from harness.workloads.server.prompts import Prompts, load_tokenizer
from harness.workloads.server.started import ServerFault
from harness.workloads.server.view import ServerView
from harness.workloads.table import workload_of

__all__ = ["first_run_in", "run_server_job", "servers_kept", "sized_for"]
T = TypeVar("T")
_SIGNAL_POLL_S = 0.2
_given_folders: ContextVar[list[RunFolder] | None] = ContextVar("given_folders", default=None)


def run_server_job(server: ServerSpec, store: Store, note: Callable[[str], object]) -> Result:
    """Bad input raises InputError before anything is stored; any later fault is a Result."""
    key = ApiKey.from_environment(server.infer.api_key_env, server.infer.headers)
    allow_connections(server.infer)
    own = OwnServer(server) if server.launch else None
    gpus = own.gpus if own else LocalGpus(server.infer.local_gpus)
    prompts = own.prompts if own else Prompts(load_tokenizer(server))
    log: list[str] = []

    def say(line: str) -> None:
        log.append(line)
        note(line)

    workload = workload_of(server.to_dict())
    run: Measurement = workload.load_entry()(server, prompts, gpus, say)
    if not own:
        stop_kept_server()
        _name_model(run, key)
    result = Result.begin(run.server.to_dict())  # a started server's port is no part of the job
    result.system = _client_host(beside_server=bool(own)) | gpus.describe()
    stop, view, fault = _Stop(), ServerView(server.infer, {}), None
    with stop.catching_signals(), contextlib.ExitStack() as afterwards:
        folder = _folder_for(result, store)
        try:
            if own:
                afterwards.callback(own.release, result, folder)
                _start(own, run, folder, key, say, stop)
            view = ServerView(run.server.infer, key.headers)
            run.beside = view.watched
            if not (run.early_failure or stop.stopped_by):
                _in_own_loop(stop.unless_signalled(own.while_alive(run.run(key)) if own else run.run(key)))
        except ServerFault as error:
            fault = error
        outcome: ServerOutcome = workload.load_outcome()(run, log)
        outcome.complete(result, Ending(stop.stopped_by or ("the server's end" if fault else None)))
        metrics, missing = split_missing(view.readings() | (own.readings() if own else {}))
        result.metrics, result.missing = result.metrics | metrics, result.missing | missing
        result.method |= view.method()
        if own:
            own.complete(result, None if stop.stopped_by else fault)

        def write_series(folder: RunFolder) -> None:
            outcome.write_series(folder)
            view.write_series(folder)

        save_result(folder, result, write_series)
    return result


@contextlib.contextmanager
def first_run_in(folder: RunFolder) -> Iterator[None]:
    """A submitted job already has a folder. The later points of its search make their own."""
    token = _given_folders.set([folder])
    try:
        yield
    finally:
        _given_folders.reset(token)


def _folder_for(result: Result, store: Store) -> RunFolder:
    if not (given := _given_folders.get()):
        return store.create(result.id)
    result.id = given[0].path.name
    return given.pop()


def _start(
    own: OwnServer, run: Measurement, folder: RunFolder, key: ApiKey, say: Callable[[str], None], stop: "_Stop"
) -> None:
    try:
        endpoint = own.start(folder, key.headers, say, stop.has_come)
    except ServerFault:
        stop.has_come()  # a scheduler signals the server too
        raise
    _change(run, endpoint=endpoint, local_gpus=own.gpus.names)
    if not stop.has_come():
        try:
            _name_model(run, key)
        except InputError as error:
            raise ServerFault(str(error)) from None


def _name_model(run: Measurement, key: ApiKey) -> None:
    infer = run.server.infer
    if infer.served_model is None:
        try:
            _change(run, served_model=_in_own_loop(_only_model(infer, key)))
        except Failure as failure:
            hint = " (infer.served_model would skip that)" if failure.cause in (Cause.HTTP_4XX, Cause.MALFORMED) else ""
            run.early_failure = f"could not read {infer.endpoint}/models{hint}", failure


def _change(run: Measurement, **settings: Any) -> None:
    run.server = dataclasses.replace(run.server, infer=dataclasses.replace(run.server.infer, **settings))


def _in_own_loop(work: Coroutine[Any, Any, T]) -> T:
    """Runs it in a new thread, because the caller's may already have an event loop, as a notebook's does."""
    done: Future[T] = Future()

    def run() -> None:
        try:
            done.set_result(run_loop(work))
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, name="harness-client", daemon=True).start()  # so that Ctrl-C need not wait for it
    # A signal that the kernel hands to another thread is handled only once this one wakes.
    while not wait([done], timeout=_SIGNAL_POLL_S).done:
        pass
    return done.result()


async def _only_model(infer: InferSpec, key: ApiKey) -> str:
    async with open_client(infer, key) as client:
        names = await client.models()
    if len(names) != 1 or key.is_in(names[0]):
        listed = key.safe(", ".join(names)) or "no model"
        raise InputError(f"set infer.served_model: the server lists {listed}.")
    return names[0]


def _client_host(beside_server: bool) -> dict[str, Any]:
    """This machine's torch and container are not the server's, and must not be read as such."""
    libraries = {name: library_version(name) for name in ("aiohttp", "orjson", "tokenizers", "uvloop")}
    client = {} if beside_server else {"role": "client", "container": None}
    return describe_host() | {"libraries": libraries} | client


class _Stop:
    """A stop signal cancels the requests. One that comes later waits until the result is stored."""

    def __init__(self) -> None:
        self._signal: str | None = None
        self._task: asyncio.Task[None] | None = None
        self.stopped_by: str | None = None

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        with catching_stop_signals(self._on_signal):
            yield
        if self._signal and not self.stopped_by:
            raise KeyboardInterrupt

    def has_come(self) -> bool:
        """The caller must then end the run."""
        self.stopped_by = self._signal
        return bool(self._signal)

    async def unless_signalled(self, work: Coroutine[Any, Any, None]) -> None:
        self._task = task = asyncio.create_task(work)
        if self._signal:
            task.cancel()
        try:
            await task
        except asyncio.CancelledError:
            self.stopped_by = self._signal
        finally:
            self._task = None

    def _on_signal(self, number: int) -> None:
        first, self._signal = not self._signal, signal.Signals(number).name  # before the task is read, as it may start
        if first and (task := self._task):
            with contextlib.suppress(RuntimeError):  # its loop has just closed
                task.get_loop().call_soon_threadsafe(task.cancel)
