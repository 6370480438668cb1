"""Picks the tests out of what NVIDIA/nccl-tests printed, among the lines of NCCL, mpirun and srun."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from harness.config.errors import InputError
from harness.results.importers.source import MAX_LINE_CHARS, Source

MARKERS = ("busbw", "# nThread")
ELEMENT_BYTES = {
    "int8": 1, "uint8": 1, "char": 1, "f8e4m3": 1, "f8e5m2": 1, "half": 2, "bfloat16": 2, "int": 4, "int32": 4,
    "uint32": 4, "float": 4, "int64": 8, "uint64": 8, "double": 8,
}  # fmt: skip
_MPI_TAG = re.compile(r"(\[[^][\s]{1,80},\d{1,7}\]<std\w{3}>):?")  # of `mpirun --tag-output`
# Who printed a line, as MPICH's `-prepend-rank`, `srun --label` and pdsh say it.
_WRITER = re.compile(r"\s{0,16}(\[\d{1,7}\]|[\w.-]{1,80}:(?=\s))")
_PROGRAM = re.compile(r"(?<![a-z_])([a-z_]{1,40})_perf")
_VERSION = re.compile(r"# nccl-tests version (\S{1,40})")
_RANK = re.compile(
    r"#\s+Rank\s+(\d{1,7})(?:\s+Group\s+(\d{1,7}))?(?:\s+Pid\s+\d+)?\s+on\s+(\S+)\s+device\s+\d+\s+\[[\w:.]+\]\s+(.*)"
)
_HEADER = re.compile(r"\b(?:size|bytes)\s+(?:count|N)\s+type\s(.{0,40}?)\b((?:cpu)?time\s+algbw\s+busbw\b.*)")
_ROW = re.compile(rf"(?<![\d.])(\d{{1,15}})\s+(\d{{1,15}})\s+({'|'.join(ELEMENT_BYTES)})\s(.*)")
_OPERATION = re.compile(r"\s*(sum|prod|max|min|avg|mulsum|none)?")
_ROOT = re.compile(r"\s*(-1|\d{1,7})?")
_FIGURE = re.compile(r"\d{1,15}(\.\d+)?(e[+-]\d\d)?\*?|N/A|-?nan|inf")
_VERDICT = re.compile(r"Out of bounds values\s*:\s*(\d{1,15})")
_FAILURE = re.compile(r"Test (?:NCCL |CUDA )?failure.*|Test timeout.*")
_SETTING = re.compile(r"NCCL INFO (NCCL_\w+) set by environment to ([^\s.]+)")
_COMMUNICATOR = re.compile(r" nRanks (\d{1,7}) nNodes (\d{1,7}) .{0,60} MNNVL (\d)")


class Stage(IntEnum):
    """What a test prints, in order. A stage that does not follow the last begins another test."""

    VERSION = 0
    NAME = 1
    SETTINGS = 2
    RANKS = 3
    TABLE = 4
    ENDED = 5


class Lead(NamedTuple):
    """The cells that a row begins with. They are printed before it is measured."""

    size_bytes: int
    elements: int
    dtype: str
    operation: str | None
    root: int


class Row(NamedTuple):
    lead: Lead
    algorithm_gb_per_s: float  # out of place, as the next is
    bus_gb_per_s: float
    checked: tuple[bool, ...]  # out of place and in place: whether the values were checked


class RankLine(NamedTuple):
    group: int
    host: str
    gpu: str


@dataclass
class Printed:
    """One run of one test."""

    stage: Stage
    version: str | None = None
    program: str | None = None
    mentioned: str | None = None  # the last program that the lines before it name, such as an echoed command
    ranks: dict[int, RankLine] = field(default_factory=dict)
    has_root: bool = False
    columns: list[str] = field(default_factory=list)  # those after the lead
    rows: list[Row] = field(default_factory=list)
    unfinished: Lead | None = None
    wrong: str | None = None
    failure: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    communicator: tuple[int, ...] | None = None  # NCCL's ranks, its NVLink domains, and whether they span nodes
    follows_unended: bool = False


def read_tests(source: Source) -> list[Printed]:
    tests: list[Printed] = []
    by_writer: dict[str, Printed] = {}
    mentioned = None
    for writer, text in _lines_by_writer(source):
        test = by_writer.get(writer)
        if (stage := _stage_begun_by(text)) is not None:
            if test is None or stage <= test.stage:
                unended = test is not None and test.stage < Stage.ENDED and not test.rows and not test.failure
                test = by_writer[writer] = Printed(stage, mentioned=mentioned, follows_unended=unended)
                tests.append(test)
                mentioned = None
            test.stage = stage
        elif "_perf" in text and "concluded" not in text and (named := _PROGRAM.search(text)):
            mentioned = named[1]
        if test:
            _take(source, test, text)
        if tests:
            _take_from_any_rank(test or tests[-1], text)
    for test in tests:
        _drop_unfinished(source, test)
    return tests


def _lines_by_writer(source: Source) -> Iterator[tuple[str, str]]:
    """mpirun tags each write, and a row takes three, so its tags and other ranks' lines can fall inside one."""
    begun: dict[str, str] = {}
    for line in source.lines():
        _, *pieces = _MPI_TAG.split(line)
        if not pieces:
            yield (tag[1], line[tag.end() :]) if (tag := _WRITER.match(line)) else ("", line)
        for writer, piece in zip(pieces[::2], pieces[1::2], strict=True):
            text = begun.pop(writer, "") + piece
            if text.endswith("\n") or len(text) > MAX_LINE_CHARS:
                yield writer, text
            else:
                begun[writer] = text
    yield from begun.items()


def _stage_begun_by(text: str) -> Stage | None:
    if "busbw" in text and _HEADER.search(text):
        return Stage.TABLE
    if "#" not in text:
        return None
    if (rank := _RANK.search(text)) and int(rank[1]) == 0:
        return Stage.RANKS
    signs = {
        "# nccl-tests version": Stage.VERSION,
        "Collective test starting": Stage.NAME,
        "# nThread": Stage.SETTINGS,
    }
    return next((stage for sign, stage in signs.items() if sign in text), None)


def _take(source: Source, test: Printed, text: str) -> None:
    if verdict := _VERDICT.search(text):
        if test.stage is Stage.ENDED and test.follows_unended:
            raise InputError(f"{source.path} mixes the lines of several tests. Split it, or run with srun --label.")
        test.stage = Stage.ENDED
        if int(verdict[1]):
            test.wrong = test.wrong or "nccl-tests found values out of bounds"
    elif test.stage is Stage.VERSION and (version := _VERSION.search(text)):
        test.version = version[1]
    elif test.stage is Stage.NAME and "starting" in text and (named := _PROGRAM.search(text)):
        test.program = named[1]
    elif test.stage is Stage.RANKS and (rank := _RANK.search(text)):
        test.ranks[int(rank[1])] = RankLine(int(rank[2] or 0), rank[3], " ".join(rank[4].split()))
    elif test.stage is Stage.TABLE and (header := _HEADER.search(text)):
        test.has_root = "root" in header[1]
        test.columns = [column for column in header[2].split() if column != "timestamp"]
    elif test.stage is Stage.TABLE:
        _take_row(source, test, text)


def _take_row(source: Source, test: Printed, text: str) -> None:
    """NCCL's own lines can come between a row's lead and its figures, which then have a line to themselves."""
    if row := _ROW.search(text):
        _drop_unfinished(source, test)
        operation, text = _first(_OPERATION, row[4])
        root, text = _first(_ROOT, text) if test.has_root else (None, text)
        test.unfinished = Lead(int(row[1]), int(row[2]), row[3], operation, int(root or -1))
    cells = text.split()[: len(test.columns)]
    if not test.unfinished or len(cells) < len(test.columns) or not all(map(_FIGURE.fullmatch, cells)):
        return
    lead, test.unfinished = test.unfinished, None
    checks = [(name, cell) for name, cell in zip(test.columns, cells, strict=True) if name in ("#wrong", "error")]
    # The older `error` is the largest rounding error, and some builds star one that is too large.
    if any(cell.endswith("*") or (name == "#wrong" and cell not in ("0", "N/A")) for name, cell in checks):
        test.wrong = test.wrong or f"nccl-tests found wrong values at {lead.size_bytes:,} bytes"
    if all(cell[-1].isdigit() for cell in cells[1:3]):
        test.rows.append(Row(lead, float(cells[1]), float(cells[2]), tuple(cell != "N/A" for _, cell in checks)))


def _first(pattern: re.Pattern[str], text: str) -> tuple[str | None, str]:
    """An optional cell, and the text after it."""
    return (found[1], text[found.end() :]) if (found := pattern.match(text)) else (None, text)


def _drop_unfinished(source: Source, test: Printed) -> None:
    if test.unfinished:
        source.note("left out, since the row is cut short or damaged", f"{test.unfinished.size_bytes} bytes")
        test.unfinished = None


def _take_from_any_rank(test: Printed, text: str) -> None:
    if test.stage is Stage.ENDED:  # the program reports wrong values as a failure too
        return
    if failure := _FAILURE.search(text):
        test.failure = test.failure or failure[0].strip()[:200]
    elif setting := _SETTING.search(text):
        test.environment[setting[1]] = setting[2]
    elif communicator := _COMMUNICATOR.search(text):
        test.communicator = tuple(map(int, communicator.groups()))
