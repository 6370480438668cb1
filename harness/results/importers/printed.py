"""What the summaries that tools print have in common: labelled values, anywhere in a log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.config.declared import Declared
from harness.results.importers.source import Source
from harness.results.record import Result

Fields = dict[str, str]


@dataclass(frozen=True)
class Summary:
    marker: str  # one line of every summary holds it
    fields: Callable[[str], Fields]  # those on a line, by the reader's own names
    read: Callable[[Source, list[Fields], Declared], list[Result]]
    title: str | None = None  # the field that always begins a run


def read_summaries(source: Source, summaries: Sequence[Summary], declared: Declared) -> list[Result]:
    runs: list[list[Fields]] = [[{}] for _ in summaries]
    for line in source.lines([summary.marker for summary in summaries]):
        for summary, found in zip(summaries, runs, strict=True):
            if fields := summary.fields(line):
                if summary.title in fields or fields.keys() & found[-1].keys():  # a label that comes again
                    found.append({})
                found[-1] |= fields
    return [
        result
        for summary, found in zip(summaries, runs, strict=True)
        for result in summary.read(source, found, declared)
    ]
