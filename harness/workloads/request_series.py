"""The `requests.csv` of an inference run."""

from collections.abc import Sequence

from harness.metrics.latency import Timing
from harness.results.store import RunFolder

_COLUMNS = (
    "request", "due_s", "sent_s", "ttft_s", "tpot_s", "e2e_s", "input_tokens", "output_tokens", "cached_tokens",
    "failure", "turn",
)  # fmt: skip


def write_requests(folder: RunFolder, timings: Sequence[Timing]) -> None:
    rows = []
    for number, timing in enumerate(timings):
        latencies = {name: None if timing.failure else getattr(timing, name) for name in ("ttft_s", "tpot_s", "e2e_s")}
        known = vars(timing) | latencies | {"request": number}
        rows.append({column: known[column] for column in _COLUMNS})
    folder.write_series("requests.csv", _COLUMNS, rows)
