"""A report as a table, Markdown, CSV, JSON or one printable page. Users' text stays text in each."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from importlib import resources
from typing import Any

from harness import __version__
from harness.config.errors import InputError
from harness.metrics.definitions import heading, unit_of
from harness.results import fast_json
from harness.results.breakdowns import of_operators, parts_of, pass_title, shares_text
from harness.results.export import markdown_table, markdown_text, rows_as_csv
from harness.results.matching import section_of
from harness.results.record import Result
from harness.results.report import Report, Row, departures
from harness.results.table import UNKNOWN, any_value, named, number, printable, revision_text, text
from harness.results.verdict import PASS_SHARE

_SOFTWARE = ("framework", "framework_version", "container", "driver", "cuda", "nccl", "cudnn", "python", "os")
_UNDER_A_ROW = ("look at", "breakdown", "run")  # too long for the columns of a printed page


def report_table(report: Report) -> list[list[str]]:
    """The heading row, then the others. A column that no row fills is left out."""
    cells = [_cells(row) for row in report.rows]
    always = ("measured", "reference", "share")
    shown = [name for name in cells[0] if name in always or any(row[name] not in (UNKNOWN, "") for row in cells)]
    return [shown, *([row[name] for name in shown] for row in cells)]


def to_json(report: Report) -> str:
    return fast_json.dumps([row.document() for row in report.rows]) + "\n"


def to_csv(report: Report) -> str:
    return rows_as_csv([row.document() for row in report.rows], first="name")


def to_markdown(report: Report) -> str:
    parts = [f"# {report.headline}\n", markdown_text(_scope(report)) + "\n", markdown_table(report_table(report))]
    for name, lines in _sections(report).items():
        parts.append(f"## {name}\n\n" + "".join(f"- {markdown_text(f'{about}: {said}')}\n" for about, said in lines))
    return "\n".join(parts)


def to_html(report: Report) -> str:
    try:
        import jinja2  # only this format needs it, and it is slow to load
    except ImportError:
        raise InputError("the page is written with jinja2, which is not installed: pip install jinja2.") from None
    source = (resources.files("harness.results") / "report.html").read_text(encoding="utf-8")
    names, *table = report_table(report)
    head, rows = [name for name in names if name not in _UNDER_A_ROW], []
    for cells in (dict(zip(names, row, strict=True)) for row in table):
        notes = [(name.capitalize(), cells[name]) for name in _UNDER_A_ROW if cells.get(name, "") not in ("", UNKNOWN)]
        rows.append((cells["verdict"], [(name, cells[name]) for name in head], notes))
    page = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).from_string(source)
    return page.render(
        headline=report.headline,
        scope=_scope(report),
        head=head,
        width=len(head),
        rows=rows,
        sections=_sections(report),
        pass_share=f"{PASS_SHARE:.0%}",
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC by gpu-harness {__version__}",
    )


FORMATS: dict[str, Callable[[Report], str]] = {"json": to_json, "csv": to_csv, "markdown": to_markdown, "html": to_html}


def _cells(row: Row) -> dict[str, str]:
    run, judgement, reference = row.run, row.judgement, row.judgement.reference
    gpus, hardware = run.config.get("gpus"), run.setting("hardware")
    another_layout = reference and any(said.startswith("another layout") for said in reference.departures)
    return {
        "workload": printable(row.name),
        "system": printable(f"{gpus or '?'} x {hardware or '?'}"),
        "measured": any_value(judgement.measured),
        "reference": any_value(reference and reference.value),
        "unit": _unit(judgement.metric) if judgement.metric else UNKNOWN,
        "share": number("{:.1%}")(judgement.shown_share),
        "verdict": judgement.verdict.value,
        "basis": "" if run.basis == "measured" else printable(run.basis),
        "against": printable(reference.title + ", another layout" * bool(another_layout)) if reference else UNKNOWN,
        "label": text(run.config.get("label")),
        "run": printable(run.id or UNKNOWN) + f" (attempt {row.attempts})" * (row.attempts > 1),
        "breakdown": _breakdown(run),
        "look at": printable(row.look_at or ""),
    }


def _breakdown(run: Result) -> str:
    if not (parts := parts_of(run)):
        return ""
    notes = [pass_title(run)] * (run.workload == "inference") + ["CPU operators"] * of_operators(run)
    return shares_text(parts) + f" ({', '.join(notes)})" * bool(notes)


def _unit(metric: str) -> str:
    return ", ".join(filter(None, (unit_of(metric).symbol, heading(metric))))


def _scope(report: Report) -> str:
    suites = (f"Suite {each.suite}" + f": {each.description}" * bool(each.description) for each in report.suites)
    against = f"your own runs ({' '.join(report.against)})" if report.against else "the published figures"
    said = [*dict.fromkeys(suites), f"Runs: {' '.join(report.selection) or 'all in the store'}", f"Against {against}"]
    return printable(". ".join(said) + ".")


def _sections(report: Report) -> dict[str, list[tuple[str, str]]]:
    """What each line is about, and what it says. A fact that several rows share stands once."""
    named_rows = [(row, row.name) for row in report.rows]

    def facts(of: Callable[[Row], Iterable[str]]) -> list[tuple[str, str]]:
        holders: dict[str, dict[str, None]] = {}
        for row, name in named_rows:
            for fact in of(row):
                holders.setdefault(fact, {})[name] = None
        return [(named(names), printable(fact)) for fact, names in holders.items()]

    sections = {
        "Left out": [(printable(name), printable(why)) for name, why in report.left_out],
        "Hardware": facts(lambda row: _hardware(row.run)),
        "Software": facts(lambda row: _software(row.run)),
        "Flags": facts(lambda row: (f"{flag}: {row.run.findings.get(flag, '')}" for flag in row.run.flags)),
        "Departures from the reference": facts(lambda row: departures(row.run, row.judgement)),
        "Sources": facts(lambda row: [f"{it.title}: {it.source}"] if (it := row.judgement.reference) else []),
    }
    return {name: lines for name, lines in sections.items() if lines}


def _hardware(run: Result) -> Iterator[str]:
    ranks = [rank for rank in listed if type(rank) is dict] if type(listed := run.system.get("ranks")) is list else []
    if not ranks:
        yield from [f"{run.setting('hardware') or 'unknown'}, as stated at the import"] * (run.basis == "imported")
        return
    gpus, hosts, limits = (
        dict.fromkeys(str(rank[key]) for rank in ranks if rank.get(key)) for key in ("gpu", "host", "power_limit_w")
    )
    limit = f" at {' or '.join(limits)} W" if limits else ""
    kind = " and ".join(gpus) or run.system.get("cpu") or "CPU"
    yield f"{len(ranks)} x {kind}{limit}, on {len(hosts)} host(s): {named(hosts)}"


def _software(run: Result) -> Iterator[str]:
    versions: dict[str, Any] = {key: run.system.get(key) for key in _SOFTWARE} | dict(
        section_of(run.system, "libraries")
    )
    if run.basis == "measured" and run.system:
        versions["harness"] = revision_text(run) or run.harness_version
    if known := [f"{name} {version}" for name, version in versions.items() if version]:
        yield ", ".join(known)
