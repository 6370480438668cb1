"""How a plan's figures are written, alone and in a sweep."""

import math
from collections.abc import Mapping
from typing import Any


def figure_text(value: float | None) -> str:
    """Three digits, which is already more than a projection knows."""
    if not value:
        return "-"
    places = 2 - math.floor(math.log10(value))
    return f"{round(value, places):,.{max(places, 0)}f}"


def band_text(row: Mapping[str, Any]) -> str:
    band = row.get("tokens_per_s_per_gpu_band")
    return f"{band[1] / row['tokens_per_s_per_gpu'] - 1:.0%}" if band else "-"


def price_text(price: Mapping[str, Any]) -> str:
    parts = ("indicative" if price["indicative"] else None, price["provider"], price["date"], price["source"])
    return f"${price['usd_per_gpu_hour']:,.2f} a GPU-hour ({', '.join(filter(None, parts))})"


def calibration_text(own: Mapping[str, Any]) -> str:
    errors = f"the worst error on them went from {own['error_before']:.0%} to {own['error_after']:.0%}"
    unseen = "" if own["held_out_error"] is None else f", and is {own['held_out_error']:.0%} with a model left out"
    return f"on {len(own['runs'])} of your runs: {errors}{unseen}"
