"""What the summaries that tools print have in common: labelled values, anywhere in a log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.config.declared import Declared
from harness.results.importers.source import Source
from harness.results.record import Result

Fields = dict[str, str]
BORDER = "border"  # the field of a line that parts one group of labels from the next


@dataclass(frozen=True)
class Summary:
    marker: str  # one line of every summary holds it
    fields: Callable[[str], Fields]  # those on a line, by the reader's own names
    read: Callable[[Source, list[Fields], Declared], list[Result]]


def read_summaries(source: Source, summaries: Sequence[Summary], declared: Declared) -> list[Result]:
    """Each reader gets its labels in groups. A label that comes again begins the next group."""
    runs: list[list[Fields]] = [[{}] for _ in summaries]
    for line in source.lines([summary.marker for summary in summaries]):
        for summary, found in zip(summaries, runs, strict=True):
            if fields := summary.fields(line):
                if BORDER in fields or fields.keys() & found[-1].keys():
                    found.append({})
                found[-1] |= fields
    return [
        result
        for summary, found in zip(summaries, runs, strict=True)
        for result in summary.read(source, found, declared)
    ]
