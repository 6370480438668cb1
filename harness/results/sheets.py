"""Tables as spreadsheets save them: any delimiter, encoding and way of writing numbers, under any title rows."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from harness.config.errors import InputError
from harness.config.text_files import read_text

MAX_MIB = 64
MAX_TITLE_ROWS = 50
_DELIMITERS = (",", ";", "\t", "|")
_CURRENCY = re.compile(r"US\$|USD|EUR|GBP|[$€£]", re.IGNORECASE)
_NOT_AMOUNTS = re.compile("version|release|container|date|label|note|name|cuda|^env", re.IGNORECASE)  # as in 25.07
_SPACES = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_WRITTEN = {  # by decimal mark
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+|(?=\{mark}\d))(\{mark}\d*)?(e[+-]?\d+)?", re.I | re.A
    )
    for mark, group in (".,", ",.")
}


class Cell(str):
    """Text that remembers its sheet's decimal mark, which alone can say what `1,234` means."""

    decimal_mark: str | None = None  # None: the sheet gives no sign, or contradicts itself


def column_name(header: str) -> str:
    return re.sub(r"[\W_]+", "_", header.lower()).strip("_")


def read_sheet(path: Path, required: Collection[str]) -> list[dict[str, str]]:
    """The rows under the first row that names all of `required`. Hand cells to `parse_number` as they are."""
    headers, rows = read_table(path, required)
    names = [column_name(header) for header in headers]
    return [{name: cell for name, cell in zip(names, row, strict=True) if name} for row in rows]


def read_rows(path: Path, required: Collection[str]) -> list[tuple[int, list[str]]]:
    """For a sheet of several tables: each row that holds anything, from the first header on, with its line's number."""
    delimiter, lines = _split(path, required)
    mark = _decimal_mark((cell for _, row in lines for cell in row), delimiter)
    return [(number, [_cell(cell, mark) for cell in row]) for number, row in lines if any(row)]


def read_table(path: Path, required: Collection[str]) -> tuple[list[str], list[list[str]]]:
    """The headers as written, and the rows that hold anything, each as long as the headers."""
    delimiter, lines = _split(path, required)
    headers = lines[0][1]
    names = [name for header in headers if (name := column_name(header))]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"{path} has more than one column {twice[0]!r}.")
    rows = []
    for number, row in lines[1:]:
        if any(row[len(headers) :]):
            raise InputError(
                f"{path}, line {number}: {len(row)} cells under {len(headers)} headers. "
                f"A cell that holds {delimiter!r} needs quotes."
            )
        if any(row) and row != headers:
            rows.append((row + [""] * len(headers))[: len(headers)])
    telling = [index for index, header in enumerate(headers) if not _NOT_AMOUNTS.search(header)]
    mark = _decimal_mark((row[index] for row in rows for index in telling), delimiter)
    return headers, [[_cell(cell, mark) for cell in row] for row in rows]


def parse_number(text: str, where: str) -> float | None:
    """None for an empty cell. A currency sign is dropped, not converted."""
    if not text.strip():
        return None
    readings = _readings(text)
    mark = text.decimal_mark if isinstance(text, Cell) else "." if "," not in text else None
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if not readings:
        raise InputError(f"{where}: {text[:40]!r} is not a number.")
    if mark is None:
        low, high = sorted(readings.values())
        raise InputError(f"{where}: {text!r} could be {low:g} or {high:g}. Write {high:g}, or add a decimal place.")
    return readings[mark]


def _split(path: Path, required: Collection[str]) -> tuple[str, list[tuple[int, list[str]]]]:
    """The delimiter, and each line's number and cells from the header on."""
    text = read_text(path, MAX_MIB)
    delimiters: Iterable[str] = _DELIMITERS
    if stated := re.match(r'"?sep=(.)"?[,;\t]*(\r\n?|\n)', text, re.IGNORECASE):
        delimiters, text = stated[1], "\n" + text[stated.end() :]
    try:
        delimiter, skipped = _find_header(path, text, delimiters, required)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
        return delimiter, [(reader.line_num, [cell.strip() for cell in row]) for row in reader][skipped:]
    except csv.Error as error:
        raise InputError(f"{path} is not a valid table: {error}. Check its quotes.") from None


def _readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that fits."""
    if len(text) > 64:
        return {}
    bare = _SPACES.sub("", _CURRENCY.sub("", text).strip()).replace("\u2212", "-")
    values = {
        mark: float(bare.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, pattern in _WRITTEN.items()
        if pattern.fullmatch(bare)
    }
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def _decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    marks = set()
    for cell in cells:
        if ("." in cell or "," in cell) and len(readings := _readings(cell)) == 1:
            marks |= set(readings)
    if not marks and delimiter == ",":  # where the comma is the decimal mark, spreadsheets split on semicolons
        return "."
    return marks.pop() if len(marks) == 1 else None


def _cell(text: str, decimal_mark: str | None) -> str:
    cell = Cell(text)
    cell.decimal_mark = decimal_mark
    return cell


def _find_header(path: Path, text: str, delimiters: Iterable[str], required: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the number of rows above the header."""
    found = []
    for delimiter in delimiters:
        reader = csv.reader(io.StringIO(text[: 1 << 17], newline=""), delimiter=delimiter, skipinitialspace=True)
        for index, row in zip(range(MAX_TITLE_ROWS + 1), reader, strict=False):
            if names := {column_name(cell) for cell in row} - {""}:
                lacking = sorted(set(required) - names)
                found.append((len(lacking), len(names) == 1, index, -len(names), delimiter, lacking))
    if not found:
        raise InputError(f"{path} is empty.")
    _, _, index, _, delimiter, lacking = min(found)
    if lacking:
        raise InputError(f"{path} has no column {', '.join(lacking)}. One header row must name {', '.join(required)}.")
    return delimiter, index
