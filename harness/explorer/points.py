"""From runs to the points that charts compare: repeats become a median, and the fastest job stands for its kind."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from harness.explorer.names import PRECISIONS
from harness.explorer.runs import Run
from harness.explorer.traffic import SIDES, pooled_lengths
from harness.explorer.values import DAMAGED, count, mapping, natural, number, positive, rounded, text
from harness.metrics.readings import Missing
from harness.metrics.stats import variation
from harness.results.compare import loss_gaps
from harness.results.load_curves import counts, curve_settings, curves_among, loads_along, swept_load

_MOST_SETTINGS_NAMED = 3
_FACETS = ("basis", "model", "precision", "hardware", "provider", "gpus", "version")
_TRAINING_FACETS = (*_FACETS, "seq", "emulated")


@dataclass(frozen=True)
class Point:
    runs: list[Run]  # repeats of one job, oldest first
    row: dict[str, Any]
    at_load: Sequence[Run] = ()  # in inference, the runs that must all keep the limits, failed ones too

    def series(self, varying: str) -> tuple[Any, ...]:
        """The same for training points that differ in one facet alone. Emulation goes with the precision."""
        ignored = (varying, "emulated") if varying == "precision" else (varying,)
        return tuple(self.row[facet] for facet in _TRAINING_FACETS if facet not in ignored)


def training_points(runs: Iterable[Run]) -> list[Point]:
    def facets(run: Run) -> dict[str, Any]:
        return {"seq": count(run.result.setting("train.seq_len")), "emulated": "emulated" in run.row["trial"]}

    chosen = [run for run in runs if run.result.workload in ("pretrain", "goodput") and run.row["gpus"]]
    points = _points(chosen, "tokens_per_s_per_gpu", facets)
    for point in points:
        point.row.update(_training_figures(point))
    precisions = ["bf16", *PRECISIONS]
    _add_loss_gaps(points, "precision", lambda name: precisions.index(name) if name in precisions else len(precisions))
    _add_loss_gaps(points, "version", natural)
    return points


def inference_points(runs: Iterable[Run]) -> list[Point]:
    """A point for each load of each curve. `rank` is the load's place on its curve."""
    chosen = [run for run in runs if run.result.workload == "inference" and "emulated" not in run.row["trial"]]
    lengths: dict[str, str] = {}
    for alike in _grouped(chosen, lambda run: run.row["model"]):
        lengths |= zip((run.result.id for run in alike), pooled_lengths([run.result for run in alike]), strict=True)

    def facets(run: Run) -> dict[str, Any]:
        return {"lengths": lengths[run.result.id]}

    points = []
    for place, (curve, variant) in enumerate(_curves(chosen, lengths)):
        results = [run.result for run in curve]
        loads = dict(zip((result.id for result in results), loads_along(results), strict=True))
        along = {"curve": place, "swept": swept_load(results), "variant": variant}
        for rank, at_load in enumerate(_grouped(curve, lambda run: loads[run.result.id])):  # noqa: B023
            for point in _points(at_load, "output_tokens_per_s", facets):
                point.row.update(_inference_figures(point), **along, rank=rank, load=point.runs[-1].row["load"])
                points.append(replace(point, at_load=at_load if point.row["basis"] == "measured" else point.runs))
    return points


def _curves(runs: Sequence[Run], lengths: dict[str, str]) -> Iterator[tuple[list[Run], str]]:
    """The terminal's curves, each with the settings that set it apart from others with the same facets."""
    by_id = {run.result.id: run for run in runs}

    def kind(run: Run) -> tuple[Any, ...]:
        asked = tuple(count(run.result.setting(f"infer.{side}")) for side in SIDES)
        return *(run.row[name] for name in _FACETS), asked if all(asked) else lengths[run.result.id]

    for alike in _grouped(runs, kind):
        curves = curves_among(run.result for run in alike)
        settings = [curve_settings(curve[0]) for curve in curves] if len(curves) > 1 else [{}] * len(curves)
        keys = dict.fromkeys(key for each in settings for key in each if any(o.get(key) != each[key] for o in settings))
        for curve, own in zip(curves, settings, strict=True):
            apart = [f"{key}={text(own[key])}" for key in keys if text(own.get(key))]
            yield [by_id[result.id] for result in curve], " ".join(apart[:_MOST_SETTINGS_NAMED])


def _grouped(runs: Iterable[Run], key: Callable[[Run], Any]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _points(runs: Sequence[Run], speed: str, facets_of: Callable[[Run], dict[str, Any]]) -> list[Point]:
    kinds: dict[tuple[Any, ...], dict[Any, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        result = run.result
        if counts(result) and positive(result.metrics.get(speed)):
            facets = {name: run.row[name] for name in _FACETS} | facets_of(run)
            kinds[tuple(facets.items())][run.job].append(run)
    points = []
    for kind, jobs in kinds.items():
        best = max(jobs.values(), key=lambda repeats: median(_values(repeats, speed)))
        rates, last = _values(best, speed), best[-1]
        row = dict(kind) | {
            "run": last.row["id"],
            "repeats": len(best),
            "jobs": len(jobs),
            "rate": median(rates),
            "range": [min(rates), max(rates)] if len(rates) > 1 else None,
            "spread": rounded(variation(rates)) if len(rates) > 1 else None,
            "flags": sorted({flag for run in best for flag in run.row["flags"]}),
            "price": positive(last.result.setting("budget.usd_per_gpu_hour")),
        }
        points.append(Point(best, row))
    return points


def _values(runs: Sequence[Run], metric: str, statistic: str | None = None) -> list[float]:
    found = (run.result.metrics.get(metric) for run in runs)
    return [value for item in found if (value := positive(mapping(item).get(statistic) if statistic else item))]


def _median(runs: Sequence[Run], metric: str, statistic: str | None = None) -> float | None:
    return median(values) if (values := _values(runs, metric, statistic)) else None


def _training_figures(point: Point) -> dict[str, Any]:
    losses = point.runs[-1].result.metrics.get("losses")
    figures = {"loss": rounded(number(losses[-1])) if isinstance(losses, list) and losses else None}
    if point.row["emulated"]:  # only its loss is that of the format
        return figures | dict.fromkeys(("rate", "range", "spread"))
    return figures | {
        "memory": _median(point.runs, "peak_memory_bytes"),
        "tokensPerJoule": _median(point.runs, "tokens_per_joule"),
        "mfu": rounded(_median(point.runs, "mfu")),
    }


def _add_loss_gaps(points: Sequence[Point], facet: str, order: Callable[[str], Any]) -> None:
    """Each point against the first of its series, where `harness compare` would give a gap."""
    series = defaultdict(list)
    for point in points:
        if point.row["loss"] is not None:
            series[point.series(facet)].append(point)
    for members in series.values():
        baseline = min(members, key=lambda point: (order(point.row[facet]), point.row["emulated"]))
        for point in members:
            if point is not baseline:
                point.row[f"{facet}Gap"] = {"against": baseline.row[facet]} | _loss_gap(baseline, point)


def _loss_gap(baseline: Point, other: Point) -> dict[str, Any]:
    seeds = {text(run.result.config.get("seed")): run for run in baseline.runs}
    run = next((run for run in reversed(other.runs) if text(run.result.config.get("seed")) in seeds), other.runs[-1])
    try:
        gap = loss_gaps(seeds.get(text(run.result.config.get("seed")), baseline.runs[-1]).result, run.result)
    except DAMAGED:
        return {"why": "a run's figures are damaged"}
    mean = gap["mean_loss_gap"]
    return {"why": mean.reason} if isinstance(mean, Missing) else {"gap": rounded(number(mean))}


def _inference_figures(point: Point) -> dict[str, Any]:
    runs = point.runs

    def worst(metric: str) -> float | None:
        values = _values(runs, metric, "p99")
        return rounded(max(values)) if len(values) == len(runs) else None

    timed = "_from_due_ms" if _values(runs, "ttft_from_due_ms", "p50") else "_ms"
    first_token, end = f"ttft{timed}", f"e2e{timed}"
    return {
        "ttft": rounded(_median(runs, first_token, "p50")),
        "ttft99": worst(first_token),
        "tpot": rounded(_median(runs, "tpot_ms", "p50")),
        "tpot99": worst("tpot_ms"),
        "perUser": rounded(_median(runs, "tokens_per_s_per_user")),
        "joules": rounded(_median(runs, "joules_per_million_tokens")),
        "e2e": rounded(_median(runs, end, "p50")),
        "e2e99": worst(end),
    }
