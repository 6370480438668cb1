import dataclasses
import functools

import pytest

from harness.cli.main import main
from harness.config.errors import InputError
from harness.results.prices import price_for
from tests.support.specs import spec

job = functools.cache(spec)


@pytest.fixture
def priced(tmp_path):
    def price(sheet, provider=None):
        """The price of an H200 and the warnings. A slash with spaces around it ends a line."""
        (tmp_path / "rates.csv").write_text(sheet.replace(" / ", "\n"), encoding="utf-8")
        base, warnings = job("hardware=h200"), []
        budget = dataclasses.replace(base.budget, prices=str(tmp_path / "rates.csv"))
        return price_for(dataclasses.replace(base, budget=budget, provider=provider), warn=warnings.append), warnings

    return price


@pytest.mark.parametrize(
    ("sheet", "provider"),
    [
        ("gpu,price / NVIDIA H200 SXM5 141GB,3.25 / H100,1", None),
        ("gpu,price,plan / h200,1,spot / h200,2,reserved / h200,3.25,On-Demand", None),
        ("cloud,gpu,price,plan / AWS,h200,3.25,pay as you go / AWS,h200,1,spot / Other,h200,2,", "aws"),
        ("provider,gpu,price,plan / A,h200,1,spot / B,h200,3.25,on demand", None),
        ("gpu,price,date / h200,3.25,2026-05-01 / h200,2,2025-11-30", None),
        ("GPU type;Price (€);Price per hour (USD) / H200;2,90;3,25", None),
        ("gpu,Spot price,On-demand price / h200,1,$3.25/hr", None),
        ("gpu,price,currency,note / h200,3.25,usd,was 2.90 EUR", None),
        ("gpu,gpus,usd_per_node_hour / h200,8,26", None),
        ("gpu,price,unit / 4x H200,13,instance-hour", None),
        ("gpu,gpus,$/node-hour,$/GPU-hour / 8x H200,8,99,3.25", None),
    ],
)
def test_the_price_is_that_of_one_gpu_on_demand(priced, sheet, provider):
    price, warnings = priced(sheet, provider)
    assert (price.usd_per_gpu_hour, price.indicative, warnings) == (3.25, False, [])


def test_another_plan_is_named_where_it_is_the_only_one(priced):
    assert priced("gpu,price,plan / h200,1.5,3-year")[0].source == "rates.csv, 3-year"


def test_rows_that_disagree_give_their_median_and_a_warning(priced):
    price, (warning,) = priced("gpu,price / h200,4 / h200,2 / h200,8")
    assert price.usd_per_gpu_hour == 4 and "$2.00, $4.00, $8.00 for h200" in warning


@pytest.mark.parametrize(
    ("sheet", "said"),
    [
        ("gpu,Price (£) / h200,3", "£"),
        ("gpu,chf_per_gpu_hour / h200,3", "chf"),
        ("gpu,price,currency / h200,3,THB", "THB"),
        ("gpu,usd_per_gpu_hour / h200,3 eur", "eur"),
        ("gpu,price / h200,CA$3", r"CA\$"),
        ("All prices in EUR / gpu,price / h200,3", "EUR"),
        ("gpu,price per month / h200,2100", "month"),
        ("gpu,price / h200,2-3", "'2-3', which is not one amount"),
        ("gpu,gpus,price / h200,8,26", "one GPU or for all 8"),
        ("gpu,price per node / h200,26", "gpus_per_node"),
        ("gpu,price,cost / h200,3,2", "both 'price' and 'cost'"),
    ],
)
def test_another_unit_is_refused_by_name(priced, sheet, said):
    with pytest.raises(InputError, match=said):
        priced(sheet)


def test_a_plan_says_when_the_sheet_was_of_no_use(tmp_path, capsys):
    (tmp_path / "rates.csv").write_text("gpu,price\nGH200,1\nTPU v5p,2\n")
    assert main(["plan", "model=tiny", "hardware=h200", f"budget.prices={tmp_path}/rates.csv"]) == 0
    said = capsys.readouterr().err
    assert "no hardware matches 'GH200', so" in said and "no price for h200, so a list price is used" in said
