"""The course of a run: find the server's dialect, warm up, then send the measured requests."""

import asyncio
import contextlib
import gc
from collections.abc import Callable, Iterator

from harness.config.server import ServerSpec
from harness.config.traffic import is_plain
from harness.metrics.traffic import Request, plan_requests
from harness.workloads.server.api_key import ApiKey
from harness.workloads.server.client import Client, open_client
from harness.workloads.server.connections import Connections
from harness.workloads.server.conversations import Script
from harness.workloads.server.dialect import Dialect, find_dialect
from harness.workloads.server.failures import Failure
from harness.workloads.server.gpus import LocalGpus
from harness.workloads.server.lag import LagMeter
from harness.workloads.server.load import Load, prepare
from harness.workloads.server.prompts import Prompts
from harness.workloads.traffic_record import traffic_method

_SECONDS_BETWEEN_LINES = 2.0
_RARELY = 100


class Measurement:
    """Its fields hold what was learnt so far, however `run` ends."""

    def __init__(self, server: ServerSpec, prompts: Prompts, gpus: LocalGpus, say: Callable[[str], None]) -> None:
        self.server, self.prompts, self.gpus, self._say = server, prompts, gpus, say
        self.script = None if is_plain(server.infer) and not server.data_path else Script(server, prompts)
        self.traffic = traffic_method(server.infer, server.data_path, server.text_key)
        self.lag = LagMeter()
        self.beside: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext  # the measured load
        self.connections: Connections | None = None
        self.dialect: Dialect | None = None
        self.warmup: Load | None = None
        self.load: Load | None = None
        self.early_failure: tuple[str, Failure] | None = None  # what was being done, before any measured request

    async def run(self, key: ApiKey) -> None:
        infer = self.server.infer
        async with open_client(infer, key) as client:
            self.connections = client.connections
            self._say(f"warming up {infer.served_model} at {infer.endpoint}")
            try:
                self.dialect = await find_dialect(client, infer, self.prompts)
            except Failure as failure:
                self.early_failure = "the warm-up failed", failure
                return
            for name, why in self.dialect.rejected.items():
                self._say(f"the server rejects {name}, so it is left out: {why}")
            await self._send(client, self.dialect)

    async def _send(self, client: Client, dialect: Dialect) -> None:
        infer = self.server.infer
        script = self.script
        prepared = await (
            script.prepare(dialect) if script else prepare(plan_requests(infer, self.server.seed), dialect)
        )
        # The warm-up has prompts of its own, so it leaves nothing in the cache that a measured request could use.
        output_len = script.first.output_len if script and (infer.dataset or infer.trace) else infer.output_len
        unmeasured = [Request(index, output_len, None) for index in range(infer.warmup)]
        self.warmup = Load(client, await prepare(unmeasured, dialect), infer.concurrency)
        await self.warmup.send()

        client.keep_text = self.prompts.tokenizer is not None or infer.turns > 1 or bool(infer.dataset)
        self.load = load = Load(client, prepared, infer.concurrency, infer.duration_s)
        with self.beside(), _old_objects_frozen(), self.gpus.watched():
            helpers = [asyncio.create_task(self.lag.watch()), asyncio.create_task(self._report(load))]
            try:
                await load.send()
            finally:
                for helper in helpers:
                    helper.cancel()
        self._say(self._progress(load))

    async def _report(self, load: Load) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LINES)
            self._say(self._progress(load))

    def _progress(self, load: Load) -> str:
        ended, infer = len(load.replies), self.server.infer
        whole = f" of a {infer.duration_s:g} s run" if infer.duration_s else f"/{infer.requests}"
        return f"requests {ended}{whole}  {load.failed} failed  {load.sent - ended} in flight"


@contextlib.contextmanager
def _old_objects_frozen() -> Iterator[None]:
    """A collection that walks every imported module, or every open stream, pauses the client for tens of ms."""
    young, middle, old = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(young, middle, _RARELY * old)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
        gc.unfreeze()
