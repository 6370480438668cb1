"""One result as a table for people."""

import string
from collections.abc import Iterator
from typing import Any

from harness.cli.describe_bench import bench_lines
from harness.cli.describe_finetuning import finetuning_lines, unlike_reference_lines, with_finetuning_lines
from harness.cli.describe_goodput import GOODPUT_LINES, accounting_lines
from harness.cli.describe_inference import INFERENCE_LINES, inference_title, server_lines, traffic_lines
from harness.cli.describe_plan import plan_lines
from harness.cli.describe_profile import profile_lines
from harness.cli.describe_rehearsal import rehearsal_lines
from harness.cli.output import print_pairs, write
from harness.config.validate_layout import SIZES
from harness.estimate.capacity import GIB
from harness.measure.bench import BENCH
from harness.metrics.definitions import title
from harness.results.breakdowns import is_trace
from harness.results.flags import Flag
from harness.results.record import REHEARSED, Result
from harness.results.searches import stored_answer
from harness.results.table import job_title, number, printable, revision_text, text
from harness.results.verdict import judge

# Each line is a row of clauses. The first clause names the line's metric; a later one is left out if it is unknown.
_LINES: dict[str, tuple[str, ...]] = {
    title("params_total"): ("{params_total:,}", "{params_active:,} active"),
    title("tokens_per_s"): (
        "{tokens_per_s:,.0f}",
        "95% interval {tokens_per_s_ci95[0]:,.0f} to {tokens_per_s_ci95[1]:,.0f}",
    ),
    title("tokens_per_s_per_gpu"): ("{tokens_per_s_per_gpu:,.0f}",),
    title("step_time_s"): (
        "{step_time_s:.4f} s",
        "median {step_time_median_s:.4f} s",
        "{steps_measured} steps measured",
    ),
    title("flops_per_token"): ("{flops_per_token:,}", "{flop_convention} attention"),
    title("model_tflops_per_gpu"): ("{model_tflops_per_gpu:,.4g}",),
    title("mfu"): ("{mfu:.1%} of the {mfu_format} peak ({mfu_peak_tflops:g} TFLOP/s)",),
    title("mfu_bf16"): ("{mfu_bf16:.1%} of {mfu_bf16_peak_tflops:g} TFLOP/s",),
    title("peak_memory_bytes"): (
        "{peak_memory_gib:.2f} GiB",
        "reserved {peak_reserved_gib:.2f} GiB",
        "NVML {nvml_memory_gib:.2f} GiB",
    ),
    title("power_w"): (
        "{power_w:.0f} W",
        "peak {power_peak_w:.0f} W",
        "{temperature_peak_c} C",
        "{sm_clock_mhz:.0f} MHz",
    ),
    title("energy_j"): ("{energy_j:,.0f} J", "{tokens_per_joule:,.2f} tokens/J", "method: {energy_method}"),
    title("quantized_gemms"): ("{quantized_gemms:,} a step", "{quantized_flops_share:.1%} of model FLOPs"),
    title("losses"): ("{losses[0]:.4f}", "to {last_loss:.4f}"),
    "start-up": ("set-up {setup_s:.1f} s", "warm-up {warmup_s:.1f} s", "compiling {compile_s:.1f} s of that"),
}
_PUBLISHED_LINES = {
    "published": "{tokens_per_s_per_gpu:,.0f} tokens/s per GPU on {gpus} GPUs, with {framework} {version}",
    "source": "{source}",
    "its layout": "{layout}",
    "against it": "{share:.1%}: {verdict} at {pass_share:.0%}",
}


def print_result(result: Result) -> None:
    setting, planned = result.setting, result.basis == "projected" and "memory_parts_bytes" in result.metrics
    subject = job_title(result)
    pairs = [("run", result.id), ("status", result.status)] if result.basis != "projected" else []
    notes = {
        "error": result.error,
        "label": setting("label"),
        "framework": " ".join(str(result.system.get(key) or "") for key in ("framework", "framework_version")).strip(),
        "harness": revision_text(result),
        "source": result.method.get("source") or result.method.get("source_file"),
        "search": stored_answer(result).get("text"),
        "notes": result.method.get("notes"),
    }
    pairs += [(name, text(value)) for name, value in notes.items() if value]
    if result.basis == REHEARSED:
        pairs += _training_lines(result)
        pairs += rehearsal_lines(result)
    elif is_trace(result):
        pairs += _training_lines(result)
    elif result.workload == BENCH:
        subject = f"system benchmark on {setting('gpus') or '?'} x {setting('hardware') or '?'} ({result.basis})"
        pairs += bench_lines(result)
    elif result.workload == "inference":
        subject = inference_title(result)
        pairs += traffic_lines(result)
        pairs += (
            plan_lines(result) if planned else _metric_lines(result, INFERENCE_LINES | server_lines(result) | _LINES)
        )
    else:
        lines = with_finetuning_lines(result, _LINES | GOODPUT_LINES)
        pairs += _training_lines(result)
        pairs += plan_lines(result) if planned else _metric_lines(result, lines)
        pairs += accounting_lines(result)
    pairs += _published_lines(result)
    pairs += unlike_reference_lines(result)
    pairs += _verdict_lines(result) if result.basis == "imported" else ()
    if isinstance(left_out := result.method.get("unquantized"), dict):
        pairs += [(f"in bf16: {layer}", text(why)) for layer, why in left_out.items()]
    if isinstance(errors := result.metrics.get("quantization_snr_db"), dict):
        pairs += [(layer, number("{:.1f} dB signal to noise")(decibels)) for layer, decibels in errors.items()]
    pairs += _flag_lines(result)
    pairs += profile_lines(result)
    write(f"{printable(subject)}\n")
    print_pairs(pairs)


def _flag_lines(result: Result) -> Iterator[tuple[str, str]]:
    for flag in result.flags:
        if flag == Flag.SMOKE and isinstance(changes := result.setting("smoke_changes"), list):
            yield f"flag: {flag}", f"{Flag.SMOKE.advice} Changes:"
            yield from (("", text(change)) for change in changes)
        else:
            yield f"flag: {flag}", str(result.findings.get(flag, ""))


def _training_lines(result: Result) -> Iterator[tuple[str, str]]:
    yield from finetuning_lines(result)
    if backend := result.setting("backend"):
        yield "backend", text(backend)
    if backend == "megatron" or (result.basis == "published" and result.setting("parallel")):
        sizes = {name: result.setting(f"parallel.{name}") for name in SIZES}
        parts = [f"{name}={text(size)}" for name, size in sizes.items() if size not in (None, 1)]
        parts += ["fsdp"] if result.setting("parallel.fsdp") else []
        yield "layout", " ".join(parts) or "data parallel"
    batch, length, micro_batch = (result.setting(f"train.{key}") for key in ("global_batch", "seq_len", "micro_batch"))
    if batch or length:
        yield (
            "batch",
            f"{batch or '?'} x {length or '?'} tokens" + (f", micro-batch {micro_batch}" if micro_batch else ""),
        )


def _published_lines(result: Result) -> Iterator[tuple[str, str]]:
    if not isinstance(published := result.method.get("published"), dict):
        return
    for name, clause in _PUBLISHED_LINES.items():
        if line := _filled(clause, published):
            yield name, line
    if isinstance(differences := published.get("differences"), dict):
        for key, values in differences.items():
            yield "differs from it", _filled("{key}: {v[1]} here, {v[0]} there", {"key": key, "v": values}) or key
    if isinstance(departures := published.get("departures"), list):
        yield from (("departs from it", str(departure)) for departure in departures)


def _verdict_lines(result: Result) -> Iterator[tuple[str, str]]:
    """An import stores no comparison, so it is made now."""
    judgement = judge(result)
    if (reference := judgement.reference) and "published" not in result.method:
        yield (
            "verdict",
            f"{judgement.verdict}: {judgement.shown_share:.1%} of {reference.value:,.0f}, {reference.title}",
        )
        yield from (("departs from it", departure) for departure in reference.departures)


def _metric_lines(result: Result, lines: dict[str, tuple[str, ...]]) -> Iterator[tuple[str, str]]:
    values: dict[str, Any] = {k: v for k, v in (result.method | result.metrics).items() if v is not None}
    values |= {k.replace("_bytes", "_gib"): v / GIB for k, v in values.items() if "_bytes" in k and type(v) is int}
    if isinstance(losses := values.get("losses"), list) and losses:
        values["last_loss"] = losses[-1]
    for name, clauses in lines.items():
        first, *rest = (_filled(clause, values) for clause in clauses)
        metric = str(next(iter(string.Formatter().parse(clauses[0])))[1]).replace("_gib", "_bytes").partition("[")[0]
        if first or (metric.endswith("_ms") and any(rest)):  # another tool may give a latency's mean alone
            yield name, ", ".join(filter(None, [first, *rest]))
        elif metric in result.missing and result.status in ("ok", "interrupted"):
            yield name, f"unknown: {result.missing[metric]}"


def _filled(clause: str, values: dict[str, Any]) -> str | None:
    try:
        return clause.format_map(values)
    except (LookupError, TypeError, ValueError, OverflowError):
        return None
