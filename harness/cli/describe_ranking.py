"""The table that ends a sweep over servers, precisions or other configurations."""

from collections.abc import Sequence

from harness.cli.output import print_table, write
from harness.metrics.load_search import TOLERANCE
from harness.results.flags import Flag
from harness.results.load_curves import LOAD_SETTINGS
from harness.results.ranking import DOLLARS, JOULES, THROUGHPUT, Ranking, Standing, rank_configurations
from harness.results.record import Result
from harness.results.table import UNKNOWN, any_value, printable, text

_FIGURES = {
    THROUGHPUT: ("output tokens/s", "{:,.1f}", "throughput"),
    DOLLARS: ("$/M tokens", "{:,.3f}", "dollars"),
    JOULES: ("J/M tokens", "{:,.0f}", "joules"),
}
_NEEDS = {
    DOLLARS: "Dollars need one budget.usd_per_gpu_hour, and gpus for a server.",
    JOULES: "Joules need NVML on the GPUs that served, and infer.local_gpus for infer.endpoint.",
}
_WARNINGS = {Flag.CPU: "Rows flagged cpu say nothing about a GPU.", Flag.PROXY: "A proxy is not the full model."}


def print_ranking(results: Sequence[Result], swept: Sequence[str]) -> None:
    ranking = rank_configurations(results)
    groups = [*ranking.groups, ranking.unranked]
    if sum(map(len, groups)) < 2:
        return
    keys = [key for key in swept if key not in LOAD_SETTINGS]
    rows = [["rank", *map(printable, keys), "load", *(heading for heading, _, _ in _FIGURES.values())]]
    rows[0] += ["best on", "notes", "run"]
    for number, group in enumerate(groups, start=1):
        work = f"work {number}" if len(ranking.groups) > 1 and group is not ranking.unranked else None
        rows += [_row(standing, keys, work) for standing in group]
    write("\nEach configuration at its highest load within the limits\n")
    print_table(rows)
    write("".join(f"{printable(line)}\n" for line in _footnotes(ranking)))


def _row(standing: Standing, keys: Sequence[str], work: str | None) -> list[str]:
    rank = str(standing.rank or UNKNOWN)
    absent = UNKNOWN if standing.load is None else "unknown"
    return [
        f"{work}: {rank}" if work else rank,
        *(any_value(standing.run.setting(key)) for key in keys),
        UNKNOWN if standing.load is None else f"{standing.varies} {standing.load:g}",
        *(absent if value is None else _FIGURES[name][1].format(value) for name, value in standing.figures.items()),
        text([_FIGURES[name][2] for name in standing.best]),
        printable(", ".join([*standing.notes, *standing.flags])) or UNKNOWN,
        standing.run.id,
    ]


def _footnotes(ranking: Ranking) -> list[str]:
    ranked = [standing for group in ranking.groups for standing in group]
    lines = [
        f"Work {number} differs from work 1 in {key}, so they are not ranked against each other."
        for number, key in enumerate(ranking.apart, start=2)
    ]
    if "infer.served_model" in ranking.apart:
        lines.append("If these names are one model, state it with model=NAME.")
    for group in ranking.groups:
        rates = [standing.figures[THROUGHPUT] or 0 for standing in group[:2]]
        if len(rates) == 2 and rates[0] <= rates[1] * (1 + TOLERANCE):
            lines.append(f"Ranks 1 and 2 are within {TOLERANCE:.0%}, which the steps between loads can account for.")
    lines += [needs for name, needs in _NEEDS.items() if any(standing.figures[name] is None for standing in ranked)]
    if any(Flag.EMULATED in standing.flags for standing in ranking.unranked):
        lines.append("An emulated format is not ranked: its speed and power are not those of the format.")
    lines += [line for flag, line in _WARNINGS.items() if any(flag in standing.flags for standing in ranked)]
    return list(dict.fromkeys(lines))
