"""Prices per GPU-hour: the shipped list prices, which are only indicative, under the user's own."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.config.hardware_names import hardware_named
from harness.config.published import price_rows
from harness.config.spec import Spec
from harness.results.price_sheet import read_offers
from harness.results.sheets import column_name

Warn = Callable[[str], None]
_MAX_NAMED = 12
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Price:
    usd_per_gpu_hour: float
    hardware: str
    provider: str | None
    source: str
    date: str | None = None
    indicative: bool = False
    plan: str | None = None  # None: on demand, or not stated


def price_list(sheet: str | None = None, warn: Warn | None = None, in_use: Collection[str] = ()) -> list[Price]:
    """One price for each provider and hardware. `in_use` names hardware that may have no file."""
    return _over_shipped(read_prices(Path(sheet).expanduser(), None, warn, in_use) if sheet else [], warn)


def price_for(spec: Spec, config_dir: str | None = None, warn: Warn | None = None) -> Price | None:
    """Without a provider, the median of the user's own prices for the hardware, or else of the shipped ones."""
    hardware, sheet = spec.hardware.name, spec.budget.prices
    if stated := spec.budget.usd_per_gpu_hour:
        return Price(stated, hardware, spec.provider, "budget.usd_per_gpu_hour")
    own = read_prices(Path(sheet).expanduser(), config_dir, warn, [hardware]) if sheet else []
    own = [price for price in own if price.hardware == hardware]
    offers = [price for price in _over_shipped(own, warn) if price.hardware == hardware]
    if spec.provider:
        named = [price for price in offers if (price.provider or "").lower() == spec.provider.lower()]
        offers = named or [price for price in offers if price.provider is None]
    offers = [price for price in offers if not price.indicative] or offers
    chosen = _median(_on_demand(offers)) if offers else None
    if warn and sheet and (chosen is None or chosen.indicative):
        wanted = f"{hardware} from {spec.provider}" if spec.provider else hardware
        warn(f"{sheet} has no price for {wanted}{', so a list price is used' if chosen else ''}.")
    return chosen


def read_prices(
    path: Path, config_dir: str | None = None, warn: Warn | None = None, in_use: Collection[str] = ()
) -> list[Price]:
    """Every row, also those whose name matches no hardware."""
    offers = read_offers(path)
    fileless = {_plain(name): name for name in (*(row["hardware"] for row in price_rows()), *in_use)}
    written = dict.fromkeys(offer.hardware for offer in offers)
    names = {name: hardware_named(name, config_dir) or fileless.get(_plain(name)) for name in written}
    if warn and (unknown := [repr(name) for name, known in names.items() if not known]):
        warn(f"{path}: no hardware matches {_listed(unknown)}, so no price is taken from there.")
    return [
        Price(
            usd, names[name] or _plain(name), provider, f"{path.name}, {plan}" if plan else path.name, date, plan=plan
        )
        for usd, name, provider, plan, date in offers
    ]


def _over_shipped(own: Sequence[Price], warn: Warn | None) -> list[Price]:
    """A shipped price is that of the provider's cheapest instance on demand. The user's own replaces it."""
    shipped = [
        Price(
            float(row["usd_per_gpu_hour"]), row["hardware"], row["provider"], row["source"], row["date"] or None, True
        )
        for row in price_rows()
        if row["plan"] == "on_demand"
    ]
    shipped.sort(key=lambda price: -price.usd_per_gpu_hour)
    rows = defaultdict(list)
    for price in own:
        rows[_key(price)].append(price)
    return list({_key(price): price for price in shipped + [_one_of(same, warn) for same in rows.values()]}.values())


def _one_of(rows: Sequence[Price], warn: Warn | None) -> Price:
    """Of one provider's rows for one GPU, so that their order in the sheet decides nothing."""
    rows = _on_demand(rows)
    if all(_ISO_DATE.fullmatch(row.date or "") for row in rows):
        newest = max(row.date or "" for row in rows)
        rows = [row for row in rows if row.date == newest]
    chosen, amounts = _median(rows), sorted({row.usd_per_gpu_hour for row in rows})
    if warn and len(amounts) > 1:
        whose = f"{chosen.hardware} from {chosen.provider}" if chosen.provider else chosen.hardware
        listed = _listed([f"${usd:,.2f}" for usd in amounts])
        warn(f"budget.prices gives {listed} for {whose}. The lower median, ${chosen.usd_per_gpu_hour:,.2f}, is taken.")
    return chosen


def _on_demand(prices: Sequence[Price]) -> Sequence[Price]:
    """Other plans count only where there is nothing else."""
    return [price for price in prices if price.plan is None] or prices


def _median(prices: Sequence[Price]) -> Price:
    return sorted(prices, key=lambda price: price.usd_per_gpu_hour)[(len(prices) - 1) // 2]


def _key(price: Price) -> tuple[str, str]:
    return (price.provider or "").lower(), price.hardware


def _plain(name: str) -> str:
    return column_name(name).removeprefix("nvidia_")


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_MAX_NAMED]) + (f" and {len(items) - _MAX_NAMED:,} more" if len(items) > _MAX_NAMED else "")
