"""The result files of vLLM's and SGLang's benchmarks, a document a run. Their ITL is the gap between chunks."""

import re
from collections.abc import Sequence
from typing import Any

from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.metrics.readings import Missing
from harness.results.importers.draft import begin, positive
from harness.results.importers.serving import STATISTICS, from_totals, record_serving, spread
from harness.results.importers.source import Source
from harness.results.record import Result

_LATENCIES = {"ttft_ms": ("ttft",), "tpot_ms": ("tpot",), "chunk_gap_ms": ("itl",), "e2e_ms": ("e2el", "e2e_latency")}
_REPORTED = ("output_throughput", "total_token_throughput", "request_throughput", "request_goodput")


def recognises(document: dict[str, Any]) -> bool:
    return {"completed", "duration", "total_output_tokens"} <= document.keys()


def read(source: Source, documents: Sequence[dict[str, Any]], declared: Declared) -> list[Result]:
    return [_result(source, run, declared, f"{source.path}, run {n}") for n, run in enumerate(documents, start=1)]


def _result(source: Source, run: dict[str, Any], declared: Declared, where: str) -> Result:
    def figure(*keys: str) -> float | None:
        return next(filter(None, (positive(run.get(key)) for key in keys)), None)

    if not figure("completed") and run["completed"] != 0:
        raise InputError(f"{where}: completed is not a count of requests.")
    backend = str(run.get("backend") or "openai")
    dataset = str(run.get("dataset_name") or "random")  # SGLang writes the lengths of every dataset, used or not
    dataset = "random" if dataset.startswith("random") else dataset
    stated = {
        "framework": "vllm" if backend.startswith("openai") else backend,
        "infer.served_model": run.get("model_id") or None,
        "infer.input_len": figure("input_len", f"{dataset}_input_len"),
        "infer.output_len": figure("output_len", f"{dataset}_output_len"),
        "infer.concurrency": figure("max_concurrency"),
        "infer.rate": figure("request_rate"),  # "inf" sends all at once
    }
    declared = declared.over(stated, where)
    result = begin(source, "vllm", "inference", declared, run, _date(run.get("date")))
    done, asked = int(figure("completed") or 0), figure("num_prompts")
    figures = from_totals(done, figure("duration"), figure("total_input_tokens"), figure("total_output_tokens"))
    if "failed" in run or asked:
        figures["requests_failed"] = int(figure("failed") or max((asked or 0) - done, 0))
    elif isinstance(errors := run.get("errors"), list) and errors:
        figures["requests_failed"] = sum(map(bool, errors))
    for ours, names in _LATENCIES.items():
        values = {statistic: figure(*(f"{statistic}_{name}_ms" for name in names)) for statistic in STATISTICS}
        figures[ours] = spread(values | {"p50": figure(*(f"median_{name}_ms" for name in names)) or values["p50"]})
    figures["concurrency_mean"] = figure("concurrency") if "mean_e2e_latency_ms" in run else None
    figures["tokens_per_s_per_user"] = Missing("it is a mean of 1 / TPOT, which statistics of TPOT do not give")
    record_serving(result, declared, figures)
    result.method |= {
        "ttft": "to the first chunk, even one with no text",
        "window": "vLLM's duration",
        "reported": {key: value for key in _REPORTED if (value := figure(key, f"{key}:"))},
    }
    if dataset != "random":
        result.method["traffic"] = {"imported": f"dataset {dataset[:120]}"}
    return result


def _date(value: Any) -> str | None:
    return re.sub(r"^(\d{8})-", r"\1T", str(value)) if value else None
