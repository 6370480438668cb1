"""The tables of published figures that ship in conf/published. Each row names its source."""

import csv
import functools
from typing import Any

from harness.config.paths import CONF_DIR

Row = dict[str, str]
UNSPECIFIED_FP8 = "fp8"  # the source does not say which recipe


def model_changes(row: Row) -> dict[str, Any]:
    """The settings in which a training row's model is not the one that it names, such as `mtp_layers`."""
    return {name: int(value) for name, _, value in (each.partition("=") for each in row["model_changes"].split())}


def states_micro_batch(row: Row) -> bool:
    """Some sources give the batch of a whole replica in that column, and some give none."""
    return bool(row["mbs"]) and "batch per replica" not in row["notes"]


def training_rows() -> list[Row]:
    """Of pretraining alone."""
    return _rows("training")


def finetuning_rows() -> list[Row]:
    """`other_adapters` says why no job of ours has a LoRA row's adapters."""
    return _rows("finetuning")


def inference_rows() -> list[Row]:
    return _rows("inference")


def fabric_rows() -> list[Row]:
    return _rows("fabric")


def image_rows() -> list[Row]:
    """The libraries in each release of the NeMo image, oldest first."""
    return _rows("images")


def price_rows() -> list[Row]:
    return _rows("prices")


@functools.cache
def _rows(name: str) -> list[Row]:
    with (CONF_DIR / "published" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
