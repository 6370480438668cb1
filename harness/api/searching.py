"""Runs the points of a search for the highest load that keeps the latency limits."""

import dataclasses
import math
import secrets
from collections.abc import Callable
from statistics import fmean
from typing import Any

from harness.api.calls import Log
from harness.config.compose import Job
from harness.config.dataset import read_dataset
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.server import MAX_PROMPT_TOKENS
from harness.config.spec import InferSpec, plain_values
from harness.config.traffic import MAX_REQUESTS, resolve_traffic
from harness.estimate.serving import max_concurrency
from harness.launch.ranks import deferring_stop_signals
from harness.metrics.load_search import MAX_POINTS, Ladder, concurrency_ladder, next_load, rate_ladder
from harness.results.record import Result
from harness.results.searches import Point, Shown, answer_of, judge_point, trials_of, varied_by
from harness.results.store import RunFolder, Store
from harness.session.storing import record_refusal

MAX_CONCURRENCY = 4096
STARTED_SERVER_CONCURRENCY = 256  # some servers set memory aside for each request that they are sized for
RATE_REACH_DOWN, RATE_REACH_UP = 32, 128
_ROUNDS = 3  # of requests, one after another, before a load has shown what it does
_FEWEST_REQUESTS, _WINDOW_S = 8, 30
_RAISE_IT = "the highest that the search tries: raise infer.search_max"


def run_search(job: Job, start: Callable[[Job, Store], Result], store: Store, log: Log) -> list[Result]:
    """`start` runs and stores one point. Bad input at the first raises InputError, and stores nothing."""
    loads = _Loads(job)
    ladder, top = loads.ladder, loads.top
    name, search_id = varied_by(ladder), secrets.token_hex(4)
    points: list[Point] = []
    interrupted = False
    try:
        while not (points and points[-1].ends_search) and (load := next_load(ladder, trials_of(points))):
            repeat = any(point.load == load for point in points)
            log(f"search point {len(points) + 1} of at most {MAX_POINTS}: {name} {load:g}{', again' * repeat}")
            point = _run_point(loads, load, ladder, points, start, store)
            place = {"id": search_id, "point": len(points) + 1, "varies": name, "load": load, "repeat": repeat}
            point.result.method["search"] = place | {"verdict": point.shown.value}
            points.append(point)
            _store_again(point.result, store, log)
            log(f"{name} {load:g}: {point.shown.replace('_', ' ')}" + (f": {point.why}" if point.why else ""))
            log(f"run folder: {store.root / point.result.id}")
    except KeyboardInterrupt:
        if not points:
            raise
        interrupted = True
    answer = answer_of(ladder, points, top, interrupted)
    for point in points:
        point.result.method["search"]["answer"] = answer
        _store_again(point.result, store, log)
    log(answer["text"])
    return [point.result for point in points]


def _run_point(
    loads: "_Loads",
    load: float,
    ladder: Ladder,
    before: list[Point],
    start: Callable[[Job, Store], Result],
    store: Store,
) -> Point:
    kept = [point for point in before if point.shown is Shown.KEPT]
    above_kept = bool(kept) and all(point.load < load for point in kept)
    e2e_s = max((point.result.metrics["e2e_ms"]["p50"] / 1e3 for point in kept), default=0.0)
    job = loads.with_traffic(**{varied_by(ladder): load})
    try:
        job = loads.job_at(load, e2e_s)
        return judge_point(load, start(job, store), above_kept)
    except InputError as error:
        if not before:
            raise
        return judge_point(load, record_refusal(job.config, str(error), store), above_kept, refused=True)


def _store_again(result: Result, store: Store, log: Log) -> None:
    try:
        with deferring_stop_signals():
            RunFolder(store.root / result.id).publish(result)
    except OSError as error:
        log(f"warning: could not store the place of {result.id} in its search: {error.strerror}.")


class _Loads:
    """The loads that a job can be tried at, and the job for each."""

    def __init__(self, job: Job) -> None:
        runnable = job.server or job.spec
        if runnable is None:
            raise InputError(str(job.refusal))
        self._job, self._infer = job, runnable.infer
        infer, typed = self._infer, set(map(key_of, job.overrides))
        # A config file or a stored run may have stated these, too. That shows where they are not the default.
        capped = infer.rate and ("infer.concurrency" in typed or infer.concurrency != infer.requests)
        self._cap = infer.concurrency if capped else None
        self._stated = "infer.requests" in typed or infer.requests != self._usual_requests()
        self.ladder, self.top = self._ladder()
        room = int(self.ladder.loads[-1]) if self.ladder.whole else self._cap or STARTED_SERVER_CONCURRENCY
        self._job = with_room_for(job, room)
        self._infer = (self._job.server or runnable).infer

    def _ladder(self) -> tuple[Ladder, str]:
        """With what sets its highest load."""
        infer, most_requests = self._infer, self._most_requests()
        too_many = f"the highest whose point stays within {most_requests:,} requests"
        if infer.rate:
            tops = {_RAISE_IT: infer.search_max or infer.rate * RATE_REACH_UP}
            tops[too_many] = max(math.floor(most_requests / self._window_s()), infer.rate)
            top = min(tops, key=tops.__getitem__)
            return rate_ladder(infer.rate, infer.rate / RATE_REACH_DOWN, tops[top]), top
        usual = infer.serve_concurrency or STARTED_SERVER_CONCURRENCY if infer.serve else MAX_CONCURRENCY
        tops = {_RAISE_IT: infer.search_max or max(usual, infer.concurrency * (1 if infer.serve_concurrency else 2))}
        tops[too_many] = most_requests // (_ROUNDS * infer.turns)
        if self._job.server:
            from harness.workloads.server.connections import most_connections  # it loads aiohttp

            tops["the most that the limit on open files allows: raise it with `ulimit -Hn`"] = most_connections()
        else:
            tops["the most whose KV cache fits in memory"] = self._slots(int(min(tops.values())))
        top = min(tops, key=tops.__getitem__)
        return concurrency_ladder(infer.concurrency, max(int(tops[top]), 1)), top

    def job_at(self, load: float, e2e_s: float) -> Job:
        """`e2e_s` is how long a request is known to take."""
        infer = self._infer
        if infer.rate:
            # A timetable that ends before its first answers do never brings the load that it is filed under.
            window_s = infer.duration_s or max(self._window_s(), _ROUNDS * self._turns() * e2e_s)
            fewest = max(_FEWEST_REQUESTS, _ROUNDS * infer.prefixes * infer.turns)
            requests = math.ceil(round(max(load * window_s, fewest) / infer.turns, 9)) * infer.turns
            requests = min(requests, self._most_requests())
            cap = self._cap or (None if self._job.server else self._slots(requests))
            at = self._resolved(rate=load, requests=requests, concurrency=cap)
        else:
            at = self._resolved(concurrency=int(load), requests=None)
            if self._stated:  # the default for a dataset or a duration is far more than the load needs
                needed = min(at.requests, _ROUNDS * int(load) * self._turns())
                at = self._resolved(concurrency=int(load), requests=max(infer.requests, needed))
        return self.with_traffic(rate=at.rate, concurrency=at.concurrency, requests=at.requests)

    def with_traffic(self, **changes: Any) -> Job:
        job, infer = self._job, dataclasses.replace(self._infer, search=False, search_max=None, **changes)
        if job.server:
            server = dataclasses.replace(job.server, infer=infer)
            return dataclasses.replace(job, server=server, config=server.to_dict())
        assert job.spec
        spec = dataclasses.replace(job.spec, infer=infer)
        return dataclasses.replace(job, spec=spec, config=spec.to_dict())

    def _resolved(self, **changes: Any) -> InferSpec:
        return resolve_traffic(plain_values(self._infer) | {"concurrency": self._cap or self._open()} | changes)

    def _usual_requests(self) -> int | None:
        try:
            return self._resolved(requests=None).requests
        except InputError:  # so the job's own count cannot be the default
            return None

    def _open(self) -> int | None:
        return None if self._infer.rate else self._infer.concurrency

    def _window_s(self) -> float:
        """How long each rate is offered."""
        infer = self._infer
        return infer.duration_s or (infer.requests / infer.rate if self._stated and infer.rate else _WINDOW_S)

    def _turns(self) -> int:
        """Those of a conversation, on the mean."""
        if not self._infer.dataset:
            return self._infer.turns
        return math.ceil(fmean(map(len, read_dataset(self._infer.dataset).conversations)))

    def _most_requests(self) -> int:
        prompts = MAX_PROMPT_TOKENS // self._infer.input_len - self._infer.warmup
        return min(MAX_REQUESTS, prompts) if self._job.server else MAX_REQUESTS

    def _slots(self, wanted: int) -> int:
        """As many of them as fit. At least one, so that a job that cannot fit is refused in the usual words."""
        spec = self.with_traffic(concurrency=max(wanted, 1)).spec
        assert spec
        most = max_concurrency(spec)
        return wanted if most is None else max(min(most, wanted), 1)


def with_room_for(job: Job, concurrency: int) -> Job:
    """Sizes a server that the harness starts, so that one serves every load of a search or a grid."""
    if not (job.server and job.server.infer.serve):
        return job
    from harness.session.server import sized_for  # it loads aiohttp

    server = sized_for(job.server, concurrency)
    return dataclasses.replace(job, server=server, config=server.to_dict())
