"""The lines and tables that describe a plan."""

import shlex
from collections.abc import Iterator
from typing import Any

from harness.cli.describe_finetuning import flops_counted
from harness.cli.describe_plan_packs import planned_pack_lines
from harness.cli.describe_plan_sweep import print_side_by_side
from harness.cli.output import print_table, write
from harness.cli.plan_text import band_text, calibration_text, figure_text, price_text
from harness.estimate.capacity import GIB
from harness.estimate.finetuning import PACKED_RATES
from harness.metrics.definitions import heading, title
from harness.results.record import Result

__all__ = ["Lines", "plan_lines", "print_scaling", "print_search", "print_side_by_side"]

Lines = Iterator[tuple[str, str]]


def plan_lines(result: Result) -> Lines:
    metrics = result.metrics
    if replaced := result.method.get("layout_replaced"):
        yield "layout replaced", f"{replaced} This plan is of the best layout below."
    yield title("params_total"), f"{metrics['params_total']:,}, {metrics['params_active']:,} active"
    yield from planned_pack_lines(result)
    yield from _memory(metrics)
    if result.workload == "inference":
        yield from _bounds(result)
        return
    if flops := metrics["flops_per_token"]:
        counted = flops_counted(result) or f"{result.method['flop_convention']} attention"
        yield title("flops_per_token"), f"{flops:,}, {counted}"
    if metrics["tokens_per_s_per_gpu"] is None:
        yield "throughput", f"unknown: {result.missing['tokens_per_s_per_gpu']}"
        return
    yield from _throughput(result)
    yield from _budget(result)


def print_scaling(result: Result) -> None:
    if len(rows := result.metrics.get("scaling") or []) < 2:
        return
    limit = result.setting("budget.max_batch_tokens")
    batch = f"up to {_count(limit)} tokens" if limit else "without limit (budget.max_batch_tokens sets one)"
    write(f"\nOn more GPUs (projected). The layout is copied, and the global batch grows with it, {batch}.\n")
    write("Tokens are counted alike at every size, though a very large batch learns less from each.\n")
    if result.metrics["memory_verdict"] == "does not fit":
        write("This layout does not fit, so its copies may not run either. --search finds those that do.\n")
    bill = ("days_to_train", "cost_usd", "energy_mwh")
    columns = ("tokens_per_s_per_gpu", *bill, *(f"{name}_after_failures" for name in bill))
    table = [["GPUs", "M tokens/step", "band", heading("expected_goodput"), *map(heading, columns)]]
    for row in rows:
        goodput = "-" if row["expected_goodput"] is None else f"{row['expected_goodput']:.1%}"
        sizes = [f"{row['gpus']:,}", figure_text(row["tokens_per_step"] / 1e6), band_text(row), goodput]
        table.append([*sizes, *(figure_text(row[name]) for name in columns)])
    print_table(table)
    _print_further_extrapolations("The larger sizes", rows, rows[0]["extrapolations"])


def _print_further_extrapolations(subject: str, rows: list[dict[str, Any]], said: list[str] | None) -> None:
    for reason in dict.fromkeys(reason for row in rows for reason in row["extrapolations"] or ()):
        if reason not in (said or ()):
            write(f"{subject} extrapolate: {reason}.\n")


def print_search(result: Result) -> None:
    if (rows := result.metrics.get("layouts")) is None:
        return
    if not rows:
        write("\nNo valid layout fits. Try more GPUs, a shorter train.seq_len or another train.global_batch.\n")
        return
    write(f"\nLayouts that fit, at a global batch of {result.setting('train.global_batch'):,} (projected). ")
    write("Differences well inside the band need a run to settle.\n")
    speed, verdict, time = map(heading, ("tokens_per_s_per_gpu", "memory_verdict", "days_to_train"))
    table = [[speed, "band", "GiB", verdict, time, "add these overrides"]]
    for row in rows:
        memory = [f"{row['memory_bytes_per_gpu'] / GIB:.1f}", row["memory_verdict"]]
        rate, days = figure_text(row["tokens_per_s_per_gpu"]), figure_text(row["days_to_train"])
        table.append([rate, band_text(row), *memory, days, shlex.join(row["overrides"])])
    print_table(table)
    _print_further_extrapolations("Some of these layouts", rows, result.metrics["extrapolations"])


def _memory(metrics: dict[str, Any]) -> Lines:
    usable, verdict = metrics["usable_bytes_per_gpu"], metrics["memory_verdict"]
    room = f" of {usable / GIB:.1f} GiB: {verdict}" if usable else ""
    yield title("memory_bytes_per_gpu"), f"{metrics['memory_bytes_per_gpu'] / GIB:.2f} GiB{room}"
    for name, size in metrics["memory_parts_bytes"].items():
        yield f"  {name.replace('kv_', 'KV_').replace('_', ' ')}", f"{size / GIB:7.2f} GiB"
    yield title("capacity_note"), metrics["capacity_note"]


def _bounds(result: Result) -> Lines:
    metrics = result.metrics
    if metrics["max_concurrency"] is not None:
        yield title("max_concurrency"), f"{metrics['max_concurrency']:,} requests"
    if (rate := metrics["output_tokens_per_s_bound"]) is None:
        yield "roofline bound", f"unknown: {result.missing['output_tokens_per_s_bound']}"
        return
    yield "roofline bound", "not a forecast: it takes the quoted peaks, and a real server is slower"
    most = f"at most {figure_text(rate)}, bound by {metrics['bound_by']}{_unless_it_fits(metrics)}"
    yield f"  {title('output_tokens_per_s')}", most
    for name in ("ttft_ms", "tpot_ms"):
        yield f"  {title(name)}", f"at least {figure_text(metrics[f'{name}_bound'])} ms"
    if usd := metrics["usd_per_million_tokens_bound"]:
        yield f"  {title('usd_per_million_tokens')}", f"at least ${figure_text(usd)}, of output"
        yield "price", price_text(result.method["price"])
    yield from ((title("limits_out_of_reach"), limit) for limit in metrics.get("limits_out_of_reach") or ())


def _throughput(result: Result) -> Lines:
    metrics = result.metrics
    band = _range(metrics["tokens_per_s_per_gpu_band"]) or ", with no error band"
    rate = figure_text(metrics["tokens_per_s_per_gpu"])
    yield title("tokens_per_s_per_gpu"), f"{rate} projected{band}{_unless_it_fits(metrics)}"
    for name in PACKED_RATES if result.workload == "finetune" else ():
        yield title(name), f"{figure_text(metrics[name])} projected, on all GPUs"
    mfu = f"{metrics['mfu']:.0%} MFU of the precision's peak"
    yield title("model_tflops_per_gpu"), f"{figure_text(metrics['model_tflops_per_gpu'])} projected, {mfu}"
    yield title("step_time_s"), f"{figure_text(metrics['step_time_s'])} s projected"
    for name, seconds in metrics["step_parts_s"].items():
        if (share := seconds / metrics["step_time_s"]) >= 0.0005:
            yield f"  {'GEMMs' if name == 'products' else name.replace('_', ' ')}", f"{share:6.1%}"
    yield from ((title("extrapolations"), reason) for reason in metrics["extrapolations"])
    if own := result.method.get("calibration"):
        yield "calibrated", calibration_text(own)


def _budget(result: Result) -> Lines:
    metrics, setting = result.metrics, result.setting
    if metrics["days_to_train"] is None:
        yield "days and cost", f"unknown: {result.missing['days_to_train']}"
        return
    counted = ", counting the examples' prompts and answers but no padding" * (result.workload == "finetune")
    yield f"to train {_count(setting('budget.tokens'))} tokens", f"projected{counted}{_unless_it_fits(metrics)}"
    for word, name, unit in (("days", "days_to_train", ""), ("cost", "cost_usd", "$"), ("MWh", "energy_mwh", "")):
        for when, key in (("ideal", name), ("after failures", f"{name}_after_failures")):
            known = f"{unit}{figure_text(metrics[key])}{_range(metrics.get(f'{key}_band'), unit)}"
            yield f"  {word}, {when}", f"unknown: {result.missing[key]}" if metrics[key] is None else known
    if price := result.method.get("price"):
        yield "price", price_text(price)
    if tdp_w := setting("hardware.tdp_w"):
        yield "energy", f"from the TDP of {tdp_w:,.0f} W a GPU, not measured; without hosts, network and cooling"
    costs, hours = result.method["failure_costs"], setting("budget.gpu_hours_between_failures")
    yield title("goodput"), f"{metrics['expected_goodput']:.1%}, with a failure every {hours:,g} GPU-hours"
    for word, name in (("a save", "save_cost_s"), ("a recovery", "recovery_cost_s")):
        yield f"  {word}", f"{setting(f'budget.{name}'):,.4g} s, {costs[name]}"


def _unless_it_fits(metrics: dict[str, Any]) -> str:
    return "; but the job does not fit, and cannot run as it is" * (metrics["memory_verdict"] == "does not fit")


def _range(band: list[float] | None, unit: str = "") -> str:
    return f", error band {unit}{figure_text(band[0])} to {unit}{figure_text(band[1])}" if band else ""


def _count(tokens: int) -> str:
    unit, size = next(((u, s) for u, s in (("T", 1e12), ("B", 1e9), ("M", 1e6)) if tokens >= s), ("", 1))
    return f"{tokens / size:,g}{unit}"
