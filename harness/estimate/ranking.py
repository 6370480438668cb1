"""Says which of several projections may be the best. One wins only if its whole band is clear of every other's."""

from collections.abc import Mapping, Sequence
from typing import Any

Outlook = Mapping[str, Any]  # a plan's figures, each beside its `_band`; what is unknown is None

RANKED = ("tokens_per_s_per_gpu", "days_to_train_after_failures", "cost_usd_after_failures")


def contenders(outlooks: Sequence[Outlook], figure: str) -> list[int]:
    """The places of those that no other surely beats. One with no band neither beats nor is beaten."""
    sign = 1 if figure == "tokens_per_s_per_gpu" else -1
    bands = [sorted(sign * end for end in outlook.get(f"{figure}_band") or ()) for outlook in outlooks]
    assured = max((band[0] for band in bands if band), default=0)
    return [place for place, band in enumerate(bands) if not band or band[1] >= assured]
