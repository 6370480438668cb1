"""The rows of a user's price sheet, in US dollars per GPU-hour. Any other unit is refused, never guessed."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.config.errors import InputError
from harness.config.text_files import read_text
from harness.results.sheets import Cell, column_name, parse_number, read_table

MAX_MIB = 4
MAX_ROWS = 10_000
_MAX_CELL_CHARACTERS = 200
_HARDWARE_COLUMNS = ("hardware", "system", "gpu", "gpu_type", "gpu_model", "gpu_name", "accelerator")
_PROVIDER_COLUMNS = ("provider", "cloud", "cloud_provider", "vendor")
_PLAN_COLUMNS = ("plan", "pricing", "pricing_plan", "price_type", "purchase_option", "billing", "commitment", "term")
_COUNT_COLUMNS = ("gpus_per_node", "gpus_per_instance", "gpus", "num_gpus", "gpu_count")
_UNIT_COLUMNS = ("currency", "ccy", "price_currency", "unit", "units", "price_unit", "per", "period")
_PRICE = {"price", "prices", "cost", "rate"}
_DOLLARS = {"usd", "$", "dollar", "dollars"}
_NODE = {"node", "instance", "server", "machine", "vm"}
_HOUR = {"hour", "hours", "hourly", "hr", "h"}
_UNDERSTOOD = {*_PRICE, *_DOLLARS, *_NODE, *_HOUR, "gpu", "us", "in", "per", "a", "on", "demand", "list"}
_ON_DEMAND = re.compile(r"\b(on ?demand|pay ?as ?you ?go|payg)\b|^(list|hourly|none|od)?$")
_OTHER_CURRENCY = re.compile(
    r"[£¥\u20a0-\u20bf]|(?<![a-z])((eur|euros?|gbp|chf|jpy|cny|rmb|inr|krw|cad|aud|nzd|sgd|hkd|twd|sek|nok|dkk|pln|czk"
    r"|brl|mxn|zar|aed|ils)(?![a-z])|(a|au|c|ca|hk|nt|nz|r|s)\$)",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"[-+\u2212]?[.,]?\d([\d.,'\u2019\s]*\d)?(e[-+]?\d+)?", re.IGNORECASE)
_COUNT_IN_NAME = re.compile(r"^(\d{1,4}) ?[x\u00d7] ?|[ (]+[x\u00d7] ?(\d{1,2})\)?$", re.IGNORECASE)
_CONVERT = "and prices are in US dollars per hour. Convert them, and name the column usd_per_gpu_hour."


class Offer(NamedTuple):
    usd_per_gpu_hour: float
    hardware: str  # as written
    provider: str | None
    plan: str | None  # None: on demand, or not stated
    date: str | None


def read_offers(path: Path) -> list[Offer]:
    mentioned = _OTHER_CURRENCY.search(read_text(path, MAX_MIB))  # a title or a footnote may be all that says it
    headers, rows = _table(path)
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path} has {len(rows):,} rows, past the limit of {MAX_ROWS:,}.")
    price_at, names = _price_column(path, headers), [column_name(header) for header in headers]
    offers = []
    for cells in (cells for cells in rows if cells[price_at]):
        row, cell = dict(zip(names, cells, strict=True)), cells[price_at]
        name = _first(row, _HARDWARE_COLUMNS)
        where = f"{path}: the price of {name[:40] or 'a row with no hardware'}"
        amount, cell_words = _split_amount(cell, where)
        units = [headers[price_at], *(row.get(column, "") for column in _UNIT_COLUMNS)]
        words = cell_words | _unit_words(units, where)
        if mentioned and not words & _DOLLARS:
            raise InputError(f"{path} mentions {mentioned[0]}, {_CONVERT}")
        if not name or not 0 < amount < 1e6:
            raise InputError(f"{where} is {cell}: each row needs its hardware and a price above 0.")
        usd, plan = amount / _gpus_priced(row, name, words, where), _first(row, _PLAN_COLUMNS)
        on_demand = _ON_DEMAND.search(column_name(plan).replace("_", " "))
        provider, date = _first(row, _PROVIDER_COLUMNS) or None, row.get("date") or None
        offers.append(Offer(usd, _COUNT_IN_NAME.sub("", name), provider, None if on_demand else plan, date))
    if not offers:
        raise InputError(f"{path} holds no price.")
    return offers


def _table(path: Path) -> tuple[list[str], list[list[str]]]:
    problems = []
    for column in _HARDWARE_COLUMNS:
        try:
            return read_table(path, [column])
        except InputError as error:
            problems.append(error)
    raise next((error for error in problems if "has no column" not in str(error)), problems[0])


def _first(row: Mapping[str, str], columns: Sequence[str]) -> str:
    return next((row[column] for column in columns if column in row), "")[:_MAX_CELL_CHARACTERS]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\$|[^\W_]+", text.lower()))


def _price_column(path: Path, headers: Sequence[str]) -> int:
    """Of several, the one in dollars an hour, and then the one for a single GPU."""
    ranks = {
        index: (_foreign(header), "gpu" not in words, not words & _DOLLARS)
        for index, header in enumerate(headers)
        if ((words := _words(header)) & (_PRICE | _DOLLARS | _HOUR) or _OTHER_CURRENCY.search(header))
        and column_name(header) not in (*_UNIT_COLUMNS, *_PLAN_COLUMNS)
        and not words <= {"gpu", "hours"}
    }
    if not ranks:
        raise InputError(f"{path} has no column of prices. Name it usd_per_gpu_hour.")
    best, *equal = (index for index, rank in ranks.items() if rank == min(ranks.values()))
    if equal and not _foreign(headers[best]):
        both = f"{headers[best][:40]!r} and {headers[equal[0]][:40]!r}"
        raise InputError(f"{path} has prices under both {both}. Name the one to use usd_per_gpu_hour.")
    return best


def _split_amount(cell: str, where: str) -> tuple[float, set[str]]:
    """The number, and the words around it, as in `$2.50/hr`."""
    if len(cell) > _MAX_CELL_CHARACTERS or not (found := _AMOUNT.search(cell)):
        raise InputError(f"{where}: {cell[:40]!r} is not a number. Leave a price that is unknown empty.")
    if _foreign(around := f"{cell[: found.start()]} {cell[found.end() :]}"):
        raise InputError(f"{where} is {cell[:60]!r}, which is not one amount in US dollars per hour.")
    number = Cell(found[0])
    number.decimal_mark = getattr(cell, "decimal_mark", None)
    return parse_number(number, where) or 0, _words(around)


def _foreign(unit: str) -> bool:
    """Whether it says anything other than dollars an hour."""
    return bool(_OTHER_CURRENCY.search(unit) or _words(unit) - _UNDERSTOOD)


def _unit_words(units: Sequence[str], where: str) -> set[str]:
    if foreign := next(filter(_foreign, units), None):
        raise InputError(f"{where} is given as {foreign[:60]!r}, {_CONVERT}")
    return _words(" ".join(units))


def _gpus_priced(row: Mapping[str, str], name: str, unit_words: set[str], where: str) -> float:
    if "gpu" in unit_words and not unit_words & _NODE:
        return 1
    in_name = _COUNT_IN_NAME.search(name)
    count = parse_number((in_name[1] or in_name[2]) if in_name else _first(row, _COUNT_COLUMNS), f"{where}, its GPUs")
    if not unit_words & _NODE:
        if count not in (None, 1):
            raise InputError(
                f"{where} may be for one GPU or for all {count:g}. "
                "Name the column usd_per_gpu_hour or usd_per_node_hour."
            )
        return 1
    if count is None or count < 1 or not count.is_integer():
        raise InputError(f"{where} is for a node. Give its whole number of GPUs in a column gpus_per_node.")
    return count
