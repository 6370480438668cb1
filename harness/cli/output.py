"""Results go to standard output; everything else goes to standard error."""

import contextlib
import functools
import json
import re
import sys
from collections.abc import Sequence
from typing import Any

from harness.results.table import printable

_NUMERIC = re.compile(r"-|[-+]?[\d,.]+([%x]| [mu]?s)?")


def note(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal or a full disk must not lose a run
        print(printable(message), file=sys.stderr, flush=True)


@functools.cache
def warn_once(message: str) -> None:
    """Each point of a sweep would repeat it."""
    note(f"warning: {message}")


def write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None, allow_nan=False))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """A heading and rows in plain columns, numbers to the right. It is quick over 10,000 rows, and can be piped."""
    formats = [
        f"{{:{'>' if all(map(_NUMERIC.fullmatch, column[1:])) else '<'}{max(map(len, column))}}}"
        for column in zip(*rows, strict=True)
    ]
    line = "  ".join(formats)
    write("".join(line.format(*row).rstrip() + "\n" for row in rows))


def print_pairs(pairs: Sequence[tuple[str, str]]) -> None:
    width = max(len(name) for name, _ in pairs)
    write("".join(f"  {printable(name):<{width}}  {printable(value)}\n" for name, value in pairs))
