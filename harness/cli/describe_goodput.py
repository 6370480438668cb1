"""The lines that describe a goodput run, with its timeline."""

from collections import defaultdict
from collections.abc import Iterator

from harness.metrics.definitions import title
from harness.metrics.goodput import PRODUCTIVE
from harness.results.record import Result

GOODPUT_LINES: dict[str, tuple[str, ...]] = {
    title("goodput"): ("{goodput:.2%}", "{productive_s:,.1f} s productive", "of {wall_s:,.1f} s"),
    title("google_goodput"): ("{google_goodput:.2%}",),
    title("restarts"): ("{restarts}", "{steps_lost} steps lost"),
    title("fault_cost_s"): ("{fault_cost_s:,.1f} s",),
    title("save_cost_s"): ("{save_cost_s:,.3f} s", "{checkpoint_gib:,.3f} GiB"),
    title("lost_energy_j"): ("{lost_energy_j:,.0f} J",),
    title("effective_tokens_per_s"): ("{effective_tokens_per_s:,.0f}",),
}
_MARKS = {
    PRODUCTIVE: "#", "queue": ".", "startup": "u", "compile": "c", "data_wait": "w", "checkpoint_save": "s",
    "restore": "l", "lost_steps": "x", "detection": "?", "restart": "r", "straggler": "~", "other": "-",
}  # fmt: skip
_WIDTH = 80


def accounting_lines(result: Result) -> Iterator[tuple[str, str]]:
    metrics = result.metrics
    if not (wall_s := metrics.get("wall_s")) or not metrics.get("badput_s"):
        return
    if metrics.get("timeline"):
        yield (
            title("timeline"),
            "".join(_mark(metrics["timeline"], wall_s * n / _WIDTH, wall_s / _WIDTH) for n in range(_WIDTH)),
        )
    for bucket, seconds in ({PRODUCTIVE: metrics.get("productive_s")} | metrics["badput_s"]).items():
        if seconds:
            yield (
                f"  {_MARKS.get(bucket, ' ')} {bucket.replace('_', ' ')}",
                f"{seconds:9,.2f} s {seconds / wall_s:7.1%}",
            )
    for fault in metrics.get("faults") or ():
        yield "fault", f"{fault['fault']} on rank {fault['rank']} at step {fault['step']}, {fault['at_s']:,.1f} s in"
    for row in metrics.get("projected_goodput") or ():
        failing, saving = _duration(row["between_failures_s"]), _duration(row["best_interval_s"])
        yield (
            f"projected, {row['gpus']:,} GPUs",
            f"{row['goodput']:.1%}, failing every {failing}, best saved every {saving}",
        )


def _mark(timeline: list[list], start: float, length: float) -> str:
    seconds: dict[str, float] = defaultdict(float)
    for bucket, first, last in timeline:
        seconds[bucket] += max(min(last, start + length) - max(first, start), 0)
    return _MARKS.get(max(seconds, key=seconds.__getitem__), " ")


def _duration(seconds: float) -> str:
    unit, size = next(((u, s) for u, s in (("days", 86400), ("h", 3600), ("min", 60)) if seconds >= 2 * s), ("s", 1))
    return f"{seconds / size:,.1f} {unit}"
