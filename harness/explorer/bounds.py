"""The roofline bounds that `harness plan` gives each model, GPU and use case of the catalogue, at the usual loads."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from harness.config.errors import InputError
from harness.config.spec import ModelSpec, Spec
from harness.estimate.layouts import refusal_of
from harness.estimate.roofline import serving_bounds
from harness.estimate.serving import max_concurrency
from harness.estimate.throughput import why_no_projection
from harness.explorer.jobs import length_words, node_gpus, serving_spec, traffic
from harness.explorer.names import model_title
from harness.explorer.points import Point
from harness.explorer.shipped import catalog, catalogue_model, plain_spec, use_cases
from harness.explorer.values import rounded

LOADS = (1, 4, 8, 16, 32, 50, 64, 100, 128, 256)
MAX_OTHER_LENGTHS = 50
_PRECISIONS = ("bf16", "fp8cs", "nvfp4")  # one for each number format, which is what sets a bound
_GPUS = (1, 2, 4, 8, 16, 32)
_FIGURES = ("output_tokens_per_s_bound", "ttft_ms_bound", "tpot_ms_bound")
Job = tuple[str, str, tuple[int, int]]  # the model, the GPU and the lengths


def catalogue_bounds(points: Sequence[Point]) -> list[dict[str, Any]]:
    """For each job and precision, `loads` has [load, GPUs, tokens/s, TTFT, TPOT, what binds]. `why` covers the rest."""
    models = [name for name in catalog().options("model") if name != "hf" and not name.startswith("tiny")]
    gpus = [name for name in catalog().options("hardware") if name not in ("auto", "cpu")]
    jobs = [(model, gpu, lengths) for model in models for gpu in gpus for lengths in use_cases().values()]
    others = [job for job in dict.fromkeys(_jobs_of(points)) if job[0] in models and job[1] in gpus]
    precisions = {gpu: [name for name in _PRECISIONS if _serves(gpu, name)] for gpu in gpus}
    return [
        _sweep(catalogue_model(model), gpu, precision, lengths)
        for model, gpu, lengths in dict.fromkeys(jobs + others[:MAX_OTHER_LENGTHS])
        for precision in precisions[gpu]
    ]


def _jobs_of(points: Sequence[Point]) -> Iterator[Job]:
    """Published results first, and then the newest."""
    newest = sorted(points, key=lambda point: point.runs[-1].result.started_at or "~", reverse=True)
    for point in newest:
        if re.fullmatch(r"\d+/\d+", point.row["lengths"]) and not (run := point.runs[-1].row)["trial"]:
            input_len, output_len = map(int, point.row["lengths"].split("/"))
            yield run["name"], run["hardware"], (input_len, output_len)


def _serves(gpu: str, precision: str) -> bool:
    try:
        return not why_no_projection(plain_spec(workload="inference", hardware=gpu, precision=precision))
    except InputError:
        return False


def _sweep(model: ModelSpec, gpu: str, precision: str, lengths: tuple[int, int]) -> dict[str, Any]:
    """Each load is on the fewest GPUs that hold it."""
    loads, rows, refusal = list(LOADS), [], None
    for gpus in _GPUS:
        spec = serving_spec(model, gpu, precision, gpus, traffic(*lengths, LOADS[-1]))
        roomy = max_concurrency(spec) or 0  # a lower load has a smaller prefill pass, and so no less room
        if loads[0] > roomy and not _fits(replace(spec, infer=traffic(*lengths, loads[0]))):
            continue
        if why := refusal_of(spec):
            refusal = refusal or why
            continue
        while loads and _fits(job := replace(spec, infer=traffic(*lengths, loads[0])), roomy):
            bounds = serving_bounds(job)
            rows.append([loads.pop(0), gpus, *(rounded(bounds[name]) for name in _FIGURES), bounds["bound_by"]])
        if not loads:
            break
    return {
        "model": model_title(model.name),
        "hardware": gpu,
        "precision": precision,
        "lengths": "{}/{}".format(*lengths),
        "words": [f"model={model.name}", f"hardware={gpu}", f"precision={precision}", *length_words(*lengths)],
        "nodeGpus": node_gpus(spec),
        "loads": rows,
        "why": (refusal or f"It does not fit in {_GPUS[-1]} GPUs.") if loads else None,
    }


def _fits(spec: Spec, known_to_fit: int = 0) -> bool:
    return spec.infer.concurrency <= known_to_fit or spec.infer.concurrency <= (max_concurrency(spec) or 0)
