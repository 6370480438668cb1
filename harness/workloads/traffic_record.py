"""What a result records of its traffic, in process or against a server."""

import hashlib
from pathlib import Path
from typing import Any

from harness.config.dataset import read_dataset
from harness.config.spec import InferSpec
from harness.config.text_files import open_bytes
from harness.config.trace import read_trace

_MIB_OF_TEXT = 1024  # more than a run's prompts take


def traffic_method(infer: InferSpec, data_path: str | None = None, text_key: str = "text") -> dict[str, Any]:
    """For `result.method`. Call it before the run, since a file can change meanwhile. Raises InputError."""
    traffic: dict[str, Any] = {}
    if infer.dataset:
        dataset = read_dataset(infer.dataset)
        traffic |= {"dataset_sha256": dataset.sha256, "requests_in_file": dataset.requests}
        traffic |= {"conversations_in_file": len(dataset.conversations), "rows_skipped": dataset.skipped}
    if infer.trace:
        trace = read_trace(infer.trace)
        traffic |= {"trace_sha256": trace.sha256, "requests_in_file": len(trace.arrivals)}
    if data_path:
        digest = hashlib.sha256(text_key.encode())
        with open_bytes(Path(data_path)) as file:
            for _ in range(_MIB_OF_TEXT):
                digest.update(file.read(1 << 20))
        traffic["text_sha256"] = digest.hexdigest()
    return {"traffic": traffic} if traffic else {}
