"""Runs the job of a ServerSpec, and stores its Result."""

import asyncio
import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from harness.config.errors import InputError
from harness.config.server import ServerSpec
from harness.config.spec import InferSpec
from harness.launch.ranks import Ending, catching_stop_signals
from harness.measure.system import describe_host, library_version
from harness.results.record import Result
from harness.results.store import Store
from harness.session.storing import save_result
from harness.workloads.server.api_key import ApiKey
from harness.workloads.server.client import open_client
from harness.workloads.server.connections import allow_connections
from harness.workloads.server.failures import Cause, Failure
from harness.workloads.server.gpus import LocalGpus
from harness.workloads.server.measurement import Measurement
from harness.workloads.server.outcome import ServerOutcome
from harness.workloads.server.prompts import Prompts, load_tokenizer
from harness.workloads.table import workload_of

T = TypeVar("T")
_SIGNAL_POLL_S = 0.2


def run_server_job(server: ServerSpec, store: Store, note: Callable[[str], object]) -> Result:
    """Bad input raises InputError before anything is stored; any later fault is a Result."""
    key = ApiKey.from_environment(server.infer.api_key_env, server.infer.headers)
    allow_connections(server.infer)
    gpus, prompts = LocalGpus(server.infer.local_gpus), Prompts(load_tokenizer(server))
    log: list[str] = []

    def say(line: str) -> None:
        log.append(line)
        note(line)

    workload = workload_of(server.to_dict())
    run: Measurement = workload.load_entry()(server, prompts, gpus, say)
    if server.infer.served_model is None:
        try:
            name = _in_own_loop(_only_model(server.infer, key))
            run.server = dataclasses.replace(server, infer=dataclasses.replace(server.infer, served_model=name))
        except Failure as failure:
            hint = " (infer.served_model would skip that)" if failure.cause in (Cause.HTTP_4XX, Cause.MALFORMED) else ""
            run.early_failure = f"could not read {server.infer.endpoint}/models{hint}", failure
    result = Result.begin(run.server.to_dict())
    result.system = _client_host() | gpus.describe()
    stop = _Stop()
    with stop.catching_signals():
        folder = store.create(result.id)
        if not run.early_failure:
            _in_own_loop(stop.unless_signalled(run.run(key)))
        outcome: ServerOutcome = workload.load_outcome()(run, log)
        outcome.complete(result, Ending(stop.stopped_by))
        save_result(folder, result, outcome.write_series)
    return result


def _in_own_loop(work: Coroutine[Any, Any, T]) -> T:
    """Runs it in a new thread, because the caller's may already have an event loop, as a notebook's does."""
    done: Future[T] = Future()

    def run() -> None:
        try:
            done.set_result(asyncio.run(work))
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


def _client_host() -> dict[str, Any]:
    """This machine's torch and container are not the server's, and must not be read as such."""
    libraries = {name: library_version(name) for name in ("aiohttp", "orjson", "tokenizers")}
    return describe_host() | {"role": "client", "libraries": libraries, "container": None}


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
