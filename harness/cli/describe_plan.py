"""The lines and tables that describe a plan."""

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from harness.cli.output import print_table, write
from harness.estimate.capacity import GIB
from harness.results.record import Result
from harness.results.table import any_value, text

Lines = Iterator[tuple[str, str]]
_SWEEP_COLUMNS = {
    "tokens/s/GPU": "tokens_per_s_per_gpu",
    "days": "days_to_train_after_failures",
    "USD": "cost_usd_after_failures",
    "most output tokens/s": "output_tokens_per_s_bound",
    "least TTFT ms": "ttft_ms_bound",
    "least TPOT ms": "tpot_ms_bound",
}


def plan_lines(result: Result) -> Lines:
    metrics = result.metrics
    yield "parameters", f"{metrics['params_total']:,}, {metrics['params_active']:,} active"
    yield from _memory(metrics)
    if result.workload == "inference":
        yield from _bounds(result)
        return
    yield "FLOPs per token", f"{metrics['flops_per_token']:,}, {result.method['flop_convention']} attention"
    if metrics["tokens_per_s_per_gpu"] is None:
        yield "throughput", f"unknown: {result.missing['tokens_per_s_per_gpu']}"
        return
    yield from _throughput(result)
    yield from _budget(result)


def print_scaling(result: Result) -> None:
    if len(rows := result.metrics.get("scaling") or ()) < 2:
        return
    limit = result.setting("budget.max_batch_tokens")
    batch = f"up to {_count(limit)} tokens" if limit else "without limit (budget.max_batch_tokens sets one)"
    write(f"\nOn more GPUs (projected). The layout is copied, and the global batch grows with it, {batch}.\n")
    write("Tokens are counted alike at every size, though a very large batch learns less from each.\n")
    if result.metrics["memory_verdict"] == "does not fit":
        write("This layout does not fit, so its copies may not run either. --search finds those that do.\n")
    columns = {
        "tokens/s/GPU": "tokens_per_s_per_gpu", "ideal days": "days_to_train", "ideal USD": "cost_usd",
        "ideal MWh": "energy_mwh", "days": "days_to_train_after_failures", "USD": "cost_usd_after_failures",
        "MWh": "energy_mwh_after_failures",
    }  # fmt: skip
    table = [["GPUs", "M tokens/step", "band", "goodput", *columns]]
    for row in rows:
        goodput = "-" if row["expected_goodput"] is None else f"{row['expected_goodput']:.1%}"
        sizes = [f"{row['gpus']:,}", _figure(row["tokens_per_step"] / 1e6), _band(row), goodput]
        table.append([*sizes, *(_figure(row[name]) for name in columns.values())])
    print_table(table)
    own = {reason for row in rows[:1] for reason in row["extrapolations"] or ()}
    for reason in dict.fromkeys(reason for row in rows for reason in row["extrapolations"] or () if reason not in own):
        write(f"The larger sizes extrapolate: {reason}.\n")


def print_search(result: Result) -> None:
    if (rows := result.metrics.get("layouts")) is None:
        return
    if not rows:
        write("\nNo valid layout fits. Try more GPUs, a shorter train.seq_len or another train.global_batch.\n")
        return
    write(f"\nLayouts that fit, at a global batch of {result.setting('train.global_batch'):,} (projected). ")
    write("Differences well inside the band need a run to settle.\n")
    table = [["tokens/s/GPU", "band", "GiB", "memory", "ideal days", "add these overrides"]]
    for row in rows:
        memory = [f"{row['memory_bytes_per_gpu'] / GIB:.1f}", row["memory_verdict"]]
        rate, days = _figure(row["tokens_per_s_per_gpu"]), _figure(row["days_to_train"])
        table.append([rate, _band(row), *memory, days, shlex.join(row["overrides"])])
    print_table(table)


def print_side_by_side(plans: Sequence[Result], swept: Sequence[str]) -> None:
    columns = {
        name: metric for name, metric in _SWEEP_COLUMNS.items() if any(plan.metrics.get(metric) for plan in plans)
    }
    table = [[*swept, "GiB", "memory", *columns, "flags"]]
    for plan in plans:
        memory = [f"{plan.metrics['memory_bytes_per_gpu'] / GIB:.1f}", text(plan.metrics["memory_verdict"])]
        figures = (_figure(plan.metrics.get(metric)) for metric in columns.values())
        table.append([*(any_value(plan.setting(key)) for key in swept), *memory, *figures, text(plan.flags)])
    write("The points side by side (projected).\n")
    print_table(table)


def _memory(metrics: dict[str, Any]) -> Lines:
    usable, verdict = metrics["usable_bytes_per_gpu"], metrics["memory_verdict"]
    room = f" of {usable / GIB:.1f} GiB: {verdict}" if usable else ""
    yield "memory per GPU", f"{metrics['memory_bytes_per_gpu'] / GIB:.2f} GiB{room}"
    for name, size in metrics["memory_parts_bytes"].items():
        yield f"  {name.replace('kv_', 'KV_').replace('_', ' ')}", f"{size / GIB:7.2f} GiB"
    yield "capacity", metrics["capacity_note"]


def _bounds(result: Result) -> Lines:
    metrics = result.metrics
    if metrics["max_concurrency"] is not None:
        yield "most that fit", f"{metrics['max_concurrency']:,} requests"
    if (rate := metrics["output_tokens_per_s_bound"]) is None:
        yield "roofline bound", f"unknown: {result.missing['output_tokens_per_s_bound']}"
        return
    yield "roofline bound", "not a forecast: it takes the quoted peaks, and a real server is slower"
    yield "  output tokens/s", f"at most {_figure(rate)}, bound by {metrics['bound_by']}{_unless_it_fits(metrics)}"
    yield "  time to first token", f"at least {_figure(metrics['ttft_ms_bound'])} ms"
    yield "  time per output token", f"at least {_figure(metrics['tpot_ms_bound'])} ms"
    if usd := metrics["usd_per_million_tokens_bound"]:
        yield "  a million output tokens", f"at least ${_figure(usd)}"
        yield "price", _price(result.method["price"])


def _throughput(result: Result) -> Lines:
    metrics = result.metrics
    band = _range(metrics["tokens_per_s_per_gpu_band"]) or ", with no error band"
    yield "tokens/s per GPU", f"{_figure(metrics['tokens_per_s_per_gpu'])} projected{band}{_unless_it_fits(metrics)}"
    mfu = f"{metrics['mfu']:.0%} MFU of the precision's peak"
    yield "model TFLOP/s per GPU", f"{_figure(metrics['model_tflops_per_gpu'])} projected, {mfu}"
    yield "step time", f"{_figure(metrics['step_time_s'])} s projected"
    for name, seconds in metrics["step_parts_s"].items():
        if (share := seconds / metrics["step_time_s"]) >= 0.0005:
            yield f"  {name.replace('_', ' ')}", f"{share:6.1%}"
    yield from (("extrapolates", reason) for reason in metrics["extrapolations"])
    if own := result.method.get("calibration"):
        errors = f"the worst error on them went from {own['error_before']:.0%} to {own['error_after']:.0%}"
        unseen = "" if own["held_out_error"] is None else f", and is {own['held_out_error']:.0%} with a model left out"
        yield "calibrated", f"on {len(own['runs'])} of your runs: {errors}{unseen}"


def _budget(result: Result) -> Lines:
    metrics, setting = result.metrics, result.setting
    if metrics["days_to_train"] is None:
        yield "days and cost", f"unknown: {result.missing['days_to_train']}"
        return
    yield f"to train {_count(setting('budget.tokens'))} tokens", f"projected{_unless_it_fits(metrics)}"
    for title, name, unit in (("days", "days_to_train", ""), ("cost", "cost_usd", "$"), ("MWh", "energy_mwh", "")):
        for when, key in (("ideal", name), ("after failures", f"{name}_after_failures")):
            known = f"{unit}{_figure(metrics[key])}{_range(metrics.get(f'{key}_band'), unit)}"
            yield f"  {title}, {when}", f"unknown: {result.missing[key]}" if metrics[key] is None else known
    if price := result.method.get("price"):
        yield "price", _price(price)
    if tdp_w := setting("hardware.tdp_w"):
        yield "energy", f"from the TDP of {tdp_w:,.0f} W a GPU, not measured; without hosts, network and cooling"
    costs, hours = result.method["failure_costs"], setting("budget.gpu_hours_between_failures")
    yield "goodput", f"{metrics['expected_goodput']:.1%}, with a failure every {hours:,g} GPU-hours"
    for title, name in (("a save", "save_cost_s"), ("a recovery", "recovery_cost_s")):
        yield f"  {title}", f"{setting(f'budget.{name}'):,.4g} s, {costs[name]}"


def _unless_it_fits(metrics: dict[str, Any]) -> str:
    return "; but the job does not fit, and cannot run as it is" * (metrics["memory_verdict"] == "does not fit")


def _price(price: dict[str, Any]) -> str:
    parts = ("indicative" if price["indicative"] else None, price["provider"], price["date"], price["source"])
    return f"${price['usd_per_gpu_hour']:,.2f} a GPU-hour ({', '.join(filter(None, parts))})"


def _range(band: list[float] | None, unit: str = "") -> str:
    return f", error band {unit}{_figure(band[0])} to {unit}{_figure(band[1])}" if band else ""


def _band(row: dict[str, Any]) -> str:
    band = row["tokens_per_s_per_gpu_band"]
    return f"{band[1] / row['tokens_per_s_per_gpu'] - 1:.0%}" if band else "-"


def _figure(value: float | None) -> str:
    """Three digits, which is already more than a projection knows."""
    if not value:
        return "-"
    places = 2 - math.floor(math.log10(value))
    return f"{round(value, places):,.{max(places, 0)}f}"


def _count(tokens: int) -> str:
    unit, size = next(((u, s) for u, s in (("T", 1e12), ("B", 1e9), ("M", 1e6)) if tokens >= s), ("", 1))
    return f"{tokens / size:,g}{unit}"
