"""Shortens a kernel's name for people. A C++ signature can run to thousands of characters."""

import re

MAX_NAME = 96
_MAX_READ = 4000
_SIGNATURE = re.compile(r"^void |[\w>]\(")  # and not "Memcpy HtoD (Pinned -> Device)" or "aten::mm"
_NOISE = re.compile(r"^void |\(anonymous namespace\)::|at::native::")
_LEFT_BY_LAMBDAS = re.compile(r"::operator const|::(?![A-Za-z_])")
_NAMESPACE = re.compile(r"\b\w+::")


def short_name(name: str) -> str:
    """A signature loses its parameters, and the namespaces of its template arguments, which tell variants apart."""
    name = name[:_MAX_READ]
    if _SIGNATURE.search(name):
        bare = _LEFT_BY_LAMBDAS.sub("", _outside_brackets(_NOISE.sub("", name)))
        function, opening, arguments = bare.partition("<")
        name = (function + opening + _NAMESPACE.sub("", arguments).replace(" >", ">")).strip() or name
    return name if len(name) <= MAX_NAME else name[: MAX_NAME - 3] + "..."


def _outside_brackets(signature: str) -> str:
    kept, depth = [], 0
    for character in signature:
        depth += character in "({"
        if not depth:
            kept.append(character)
        depth -= character in ")}" and depth > 0
    return "".join(kept)
