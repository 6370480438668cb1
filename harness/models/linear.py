"""Linear layers in the shapes that the architecture declares."""

from torch import nn

from harness.architecture.part import Part


def sides(part: Part, name: str) -> tuple[int, int]:
    """The input and output features of one of the part's GEMMs, for one expert if it has several."""
    weight = part.weights[f"{name}.weight"]
    return weight.columns or 1, weight.rows


def has_bias(part: Part, name: str) -> bool:
    return f"{name}.bias" in part.weights


def section_rows(part: Part, name: str) -> list[int]:
    return [rows.size for rows in part.weights[f"{name}.weight"].sections]


def make_linear(part: Part, name: str) -> nn.Linear:
    return nn.Linear(*sides(part, name), bias=has_bias(part, name))
