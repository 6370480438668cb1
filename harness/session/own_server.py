"""The server of `infer.serve` during one run: started or taken over, watched, recorded, then stopped or kept."""

import asyncio
import contextlib
import dataclasses
import re
import shutil
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from harness.config.machine import probe
from harness.config.server import ServerSpec
from harness.metrics.readings import Missing, Readings
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.store import RunFolder
from harness.workloads.server.command import command_for
from harness.workloads.server.gpus import LocalGpus
from harness.workloads.server.prompts import Prompts, load_tokenizer
from harness.workloads.server.started import SERVER_LOG, ServerFault, StartedServer

_WATCH_PERIOD_S = 0.2
_DYING_S = 2.0  # a server's connections break before its process has ended
_kept: ContextVar[list[StartedServer] | None] = ContextVar("kept", default=None)  # it holds one at most


@contextlib.contextmanager
def servers_kept() -> Iterator[None]:
    """Inside it, consecutive jobs that would start the same server share one, which is stopped at the end."""
    if _kept.get() is not None:
        yield
        return
    token = _kept.set([])
    try:
        yield
    finally:
        try:
            stop_kept_server()
        finally:
            _kept.reset(token)


def stop_kept_server() -> None:
    if kept := _kept.get():
        kept.pop().stop()


class OwnServer:
    def __init__(self, job: ServerSpec) -> None:
        """Raises InputError for bad input. Nothing is started yet."""
        assert job.launch
        self._job, self._launch = job, job.launch
        holds_tokenizer = job.launch.template.model_format == "gguf"  # in a form that only the server reads
        self.prompts = Prompts(load_tokenizer(dataclasses.replace(job, declared={}) if holds_tokenizer else job))
        self._command = command_for(job, self.prompts)
        found = probe(job.launch.env).gpus[: job.gpus] if job.launch.on_gpu else ()
        self.gpus = LocalGpus.of_own_server([gpu.uuid for gpu in found])
        self._server: StartedServer | None = None
        self._log_from: int | None = None  # where this run's part begins, in the log of a server that it took over

    def start(
        self, folder: RunFolder, headers: Mapping[str, str], say: Callable[[str], None], stopped: Callable[[], bool]
    ) -> str:
        """Gives its endpoint. Raises ServerFault."""
        kept = _kept.get()
        if kept and kept[0].command == self._command and not kept[0].ending() and kept[0].log.exists():
            self._server = kept.pop()
            self._log_from = self._server.log.stat().st_size
        else:
            stop_kept_server()
            self._server = StartedServer(self._command, folder.path)
            self._server.start(self._job.infer.serve_timeout_s, headers, say, stopped)
        return f"{self._server.url}/v1"

    async def while_alive(self, work: Coroutine[Any, Any, None]) -> None:
        """Cancels the work and raises ServerFault if the server ends."""
        assert self._server
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=_WATCH_PERIOD_S))[0]:
                self._server.check("during the run")
            task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])

    def readings(self) -> Readings:
        startup_s = self._server and self._server.startup_s
        return {"server_startup_s": Missing("the server was never ready") if startup_s is None else startup_s}

    def complete(self, result: Result, fault: ServerFault | None) -> None:
        server, template, precision = self._server, self._launch.template, self._job.declared["precision"]["name"]
        assert server
        if not fault and result.status != "interrupted":
            try:
                server.check("during the run", _DYING_S if result.metrics["requests_failed"] else 0)
            except ServerFault as late:
                fault = late
        if fault:
            out_of_memory = re.search(r"out of memory|OutOfMemory", str(fault))
            result.status, result.error = "oom" if out_of_memory else "failed", str(fault)
        elif result.status == "failed":
            result.error = f"{result.error} {server.last_words()}"
        result.system |= {"framework": template.framework, "framework_version": server.version}
        result.method["declared"] = []
        result.method["server"] = server.facts | {"reused": self._log_from is not None}
        result.method["server"] |= {key: self._command.values[key] for key in ("context", "concurrency")}
        if self._launch.precision_arguments and (note := template.precision_notes.get(precision)):
            result.method["server"]["precision_note"] = note
        if not self._launch.on_gpu:
            result.flag([(Flag.CPU, "no GPU was used")])
            if precision.startswith(("fp8", "nvfp4")):
                result.flag([(Flag.EMULATED, f"a CPU has no kernels for {precision}")])

    def release(self, result: Result, folder: RunFolder) -> None:
        """A server is kept only if the run left nothing in it that the next would meet.

        Failed requests may still be running there, and a file's prompts may be found in its prefix cache.
        """
        if not (server := self._server):
            return
        from_file = self._job.infer.dataset or self._job.infer.trace or self._job.data_path
        clean = result.status == "ok" and result.metrics.get("requests_failed") == 0 and not from_file
        if clean and (kept := _kept.get()) is not None:
            kept.append(server)
        else:
            server.stop()
        if self._log_from is not None:
            with contextlib.suppress(OSError), server.log.open("rb") as log:
                log.seek(self._log_from)
                with (folder.path / SERVER_LOG).open("wb") as own:
                    shutil.copyfileobj(log, own)
