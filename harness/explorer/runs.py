"""One result as a row of the Runs table, with all that its own page shows but the series."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from harness.explorer.glossary import METRICS
from harness.explorer.names import UNSTATED, framework_version, model_title
from harness.explorer.traffic import SIDES, length_of, lengths_text, load_text, with_kind
from harness.explorer.values import Shared, count, items, mapping, number, positive, rounded, text
from harness.results.breakdowns import is_trace
from harness.results.finetuning import method_text
from harness.results.flags import Flag
from harness.results.record import REHEARSED, Result
from harness.results.table import named
from harness.results.verdict import judge

BASES = ("measured", "imported", "published", "projected", REHEARSED)
STATISTICS = ("mean", "p50", "p90", "p99")
_TRIALS = {Flag.CPU: "CPU", Flag.SMOKE: "smoke", Flag.PROXY: "proxy", Flag.EMULATED: "emulated"}
_NOT_THE_JOB = ("seed", "label", "repeats", "budget", "suite", "suite_job")
_SOFTWARE = ("driver", "cuda", "nccl", "cudnn", "container", "libraries", "environment")
_NOT_SHOWN = ("milestones", "window_started_unix_s", "output_sha256")  # long, or of no use to a reader


@dataclass(frozen=True)
class Run:
    result: Result
    row: dict[str, Any]
    job: tuple[Any, ...]  # the same for repeats


def read_run(result: Result, shared: Shared) -> Run:
    if result.basis not in BASES:
        raise ValueError(f"its basis is {result.basis[:40]!r}")
    config, system = result.config, result.system
    job = {key: value for key, value in config.items() if key not in _NOT_THE_JOB}
    sections = [shared.add({key: value}) for key, value in job.items() if isinstance(value, dict)]
    sections.append(shared.add({key: value for key, value in job.items() if not isinstance(value, dict)}))
    software = shared.add({key: system[key] for key in _SOFTWARE if system.get(key)})
    name = text(result.setting("model")) or text(result.setting("infer.served_model"))
    hardware = _hardware(result)
    flags = {*result.flags, Flag.CPU} if hardware == "cpu" else result.flags  # a server's may only be declared
    trial = [word for flag, word in _TRIALS.items() if flag in flags]
    judgement = judge(result) if result.basis in ("measured", "imported") else None
    row = {
        "id": text(result.id),
        "workload": text(result.workload),
        "basis": result.basis,
        "status": text(result.status),
        "error": text(result.error),
        "verdict": judgement and judgement.verdict.value,
        "share": judgement and rounded(judgement.shown_share),
        "started": text(result.started_at),
        "label": text(config.get("label")),
        "provider": text(config.get("provider")).strip(),
        "name": name,
        "model": _model(result, name, trial),
        "precision": text(result.setting("precision")) or UNSTATED,
        "hardware": hardware,
        "gpus": count(config.get("gpus")),
        "version": framework_version(result),
        "source": _source(result),
        "trial": trial,
        "flags": [text(flag) for flag in result.flags],
        "metrics": _metrics(result.metrics),
        "config": sections,
        "extras": shared.add({key: config[key] for key in _NOT_THE_JOB if key in config and key != "label"}),
        "software": software,
        "system": shared.add(_machine(system)),
        "method": shared.add(_method(result.method)),
        "findings": shared.add({flag: text(finding) for flag, finding in result.findings.items()}),
        "missing": shared.add({key: text(why) for key, why in result.missing.items() if key in METRICS}),
    }
    if is_trace(result):
        row["trace"] = True
    if method := method_text(result):
        row["finetune"] = text(method)
    if result.workload == "inference":
        lengths = lengths_text([length_of(result, side)[0] for side in SIDES])
        row |= {"lengths": with_kind(lengths, result), "load": load_text(result)}
    # An import states few settings, so only a shared label makes repeats. A published row is never one.
    apart = {"measured": None, "imported": row["label"] or result.id}.get(result.basis, result.id)
    return Run(result, row, (*sections, software, apart))


def _method(stored: dict[str, Any]) -> dict[str, Any]:
    method = {key: value for key, value in stored.items() if key not in _NOT_SHOWN}
    if profile := mapping(method.get("profile")):  # it names a file a rank
        method["profile"] = {
            key: (named(map(text, value), 4) or None) if type(value) is list else value
            for key, value in profile.items()
        }
    return method


def _hardware(result: Result) -> str:
    name = text(result.setting("hardware"))
    if name in ("", "auto", "unknown") or Flag.UNKNOWN_GPU in result.flags:
        first = mapping(next(iter(items(result.system.get("ranks"))), None))
        return text(first.get("gpu")) or (name if name not in ("", "auto") else UNSTATED)
    return name


def _model(result: Result, name: str, trial: list[str]) -> str:
    """Charts compare within one model, so a trial's own title keeps it from competing with real runs."""
    kinds = [word for word in trial if word != "emulated"]
    if "proxy" in kinds or "smoke" in kinds:
        layers, size = count(result.setting("model.layers")), positive(result.metrics.get("params_total"))
        kinds += [f"{layers} layer{'s' * (layers > 1)}"] if layers else []
        kinds += [f"{size / 1e9:.3g}B" if size >= 1e9 else f"{size / 1e6:.3g}M"] if size else []
    if name == "hf":  # every Hugging Face model has that name
        name = text(result.setting("model.source")) or name
    unnamed = "Profiler trace" if is_trace(result) else "No model" if result.workload == "bench" else "Model not stated"
    title = model_title(name) or unnamed
    return f"{title} ({', '.join(kinds)})" if kinds else title


def _source(result: Result) -> str:
    if result.basis == "published":
        return text(result.method.get("source")) or UNSTATED
    if result.basis == "imported":
        return text(result.method.get("source_file")) or "an imported file"
    return {"projected": "harness plan", REHEARSED: "the null GPU, on which no kernel runs"}.get(
        result.basis, "your run"
    )


def _metrics(stored: dict[str, Any]) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for key, value in stored.items():
        if value is None or key not in METRICS:
            continue
        if isinstance(value, dict) and METRICS[key].unit == "ms":
            metrics[key] = {name: rounded(number(value.get(name))) for name in STATISTICS}
        elif isinstance(value, list):
            if len(value) == 2 and all(map(positive, value)):
                metrics[key] = [rounded(end) for end in value]
        elif number(value) is not None:
            metrics[key] = rounded(value)
    return metrics


def _machine(system: dict[str, Any]) -> dict[str, Any]:
    ranks = [mapping(rank) for rank in items(system.get("ranks"))]
    machine: dict[str, Any] = {}
    for title, key in (("GPUs", "gpu"), ("power limits (W)", "power_limit_w")):
        seen = Counter(text(rank.get(key)) for rank in ranks if rank.get(key))
        machine[title] = ", ".join(f"{times} x {name}" for name, times in seen.items())
    hosts = sorted({text(rank.get("host")) for rank in ranks} - {""})
    machine["hosts"] = ", ".join(hosts[:8]) + (f" and {len(hosts) - 8} more" if len(hosts) > 8 else "")
    machine |= {key: value for key, value in system.items() if key not in (*_SOFTWARE, "ranks", "torch")}
    return {key: value for key, value in machine.items() if value}
