"""Reads the server's Prometheus page around and during the measured requests, from a thread of its own."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from harness.config.spec import InferSpec
from harness.metrics.prometheus import COLUMNS, SERVER_READINGS, Page, ServerSeries, read_page
from harness.metrics.readings import Missing, Readings
from harness.results.store import RunFolder
from harness.workloads.server.pages import NoPage, page_chunks

SERIES_FILE = "server_metrics.csv"
_PATHS = ("/metrics", "/prometheus/metrics", "/v1/metrics")  # TensorRT-LLM has JSON at the first
_TIMEOUT_S, _SHORTEST_PERIOD_S = 3.0, 0.02


class ServerView:
    def __init__(self, infer: InferSpec, headers: Mapping[str, str]) -> None:
        self._infer, self._headers = infer, headers
        self._series, self._lock = ServerSeries(), threading.Lock()
        self._path: str | None = None
        self._failed, self._closed = 0, False
        period_s = infer.metrics_period_s
        self._why = Missing("no request was measured" if period_s else "infer.metrics_period_s=0 reads no metrics")
        self._no_last_page: Missing | None = Missing("the server's metrics could not be read after the last request")

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        if not self._infer.metrics_period_s:
            yield
            return
        begun, ended = threading.Event(), threading.Event()
        thread = threading.Thread(target=self._watch, args=(begun, ended), name="harness-metrics", daemon=True)
        thread.start()
        if not begun.wait(_TIMEOUT_S + 1):  # counters need a page from before the first request
            self._close()
        try:
            yield
        finally:
            ended.set()
            thread.join(0 if self._closed else 2 * _TIMEOUT_S)
            self._close()

    def readings(self) -> Readings:
        if not self._series.rows:
            return dict.fromkeys(SERVER_READINGS, self._why)
        return self._series.readings(self._no_last_page)

    def method(self) -> dict[str, Any]:
        pages = len(self._series.rows)
        return {"server_metrics": {"path": self._path, "pages": pages, "failed": self._failed}} if pages else {}

    def write_series(self, folder: RunFolder) -> None:
        if self._series.rows:
            folder.write_series(SERIES_FILE, COLUMNS, self._series.rows)

    def _close(self) -> None:
        with self._lock:
            self._closed = True

    def _watch(self, begun: threading.Event, ended: threading.Event) -> None:
        try:
            self._find()
        finally:
            begun.set()
        zero_s, over = time.perf_counter(), not self._path
        while not over:
            over = ended.wait(max(self._infer.metrics_period_s, _SHORTEST_PERIOD_S))
            try:
                page = self._read(str(self._path))
            except NoPage:
                self._failed += 1
                continue
            with self._lock:
                if not self._closed:
                    self._series.add(time.perf_counter() - zero_s, page, under_load=not ended.is_set())
                    self._no_last_page = None if over else self._no_last_page

    def _find(self) -> None:
        self._why, whys = Missing("the server's metrics did not answer in time"), []
        for path in _PATHS:
            try:
                page = self._read(path)
            except NoPage as why:
                whys.append(f"{path} gave {why}")
                if why.answered:
                    continue
                break
            with self._lock:
                if not self._closed:
                    self._path = path
                    self._series.add(0.0, page, under_load=False)
            return
        telling = next((why for why in whys if not why.endswith(("404", "knows"))), whys[0])
        self._why = Missing(f"no Prometheus metrics: {telling}")

    def _read(self, path: str) -> Page:
        url = str(self._infer.endpoint).removesuffix("/v1") + path
        try:
            page = read_page(page_chunks(url, self._headers, _TIMEOUT_S), self._infer.served_model)
        except ValueError as error:
            raise NoPage(str(error)) from None
        if not page:
            raise NoPage("no metric that the harness knows", answered=True)
        return page
