import dataclasses
import json
import random

import pytest

from harness.cli.main import main
from harness.config.errors import InputError
from harness.config.published import training_rows
from harness.metrics.change import change_between_groups, change_between_runs
from harness.metrics.stats import rate_interval
from harness.results.compare import compare
from harness.results.prices import price_for
from harness.results.reference import find_published, published_results
from harness.results.store import Store
from tests.support.specs import result, spec

GPT3 = "published-gpt3_175b-{}-256xh100-nemo-dgxc_v25.02"


def keep(rate, label, overrides="hardware=h100", **options):
    run = result(overrides, label, tokens_per_s=rate, tokens_per_s_per_gpu=rate, **options)
    Store().create(run.id).publish(run)
    return run.id


@pytest.mark.parametrize(("first", "second"), [(2, 2), (3, 3), (5, 1), (1, 3), (10, 3)])
def test_equal_groups_seldom_raise_an_alarm_and_a_real_fall_does(first, second):
    draws = random.Random(0)

    def alarms(factor, noise, threshold):
        def trial():
            sides = ((first, 1), (second, factor))
            return change_between_groups(*([m * draws.lognormvariate(0, noise) for _ in range(n)] for n, m in sides))

        return sum(trial().is_regression(threshold) for _ in range(1000)) / 1000

    assert alarms(1, noise=0.1, threshold=0) < 0.05 and alarms(0.85, noise=0.005, threshold=0.05) > 0.95


def test_equal_single_runs_seldom_raise_an_alarm():
    draws, alarms = random.Random(0), 0
    for _ in range(500):
        steps = [[draws.lognormvariate(0, 0.2) for _ in range(20)] for _ in range(2)]
        change = change_between_runs(sum(steps[0]) / sum(steps[1]), [rate_interval(1, times) for times in steps])
        alarms += change.is_regression(0)
    assert alarms < 0.05 * 500


def test_fail_below_exits_3_only_on_a_fall_beyond_the_noise(capsys):
    for label, rates in {
        "old": (100, 101, 99),
        "slow": (90, 91, 89),
        "noisy": (60, 120, 90),
        "near": (97, 97.1),
    }.items():
        ids = [keep(rate, label) for rate in rates]
    statuses = [
        main(["compare", "label=old", other, "--fail-below", "5%"])
        for other in ("label=slow", "label=noisy", ",".join(ids))
    ]
    assert statuses == [3, 0, 0]
    capsys.readouterr()
    main(["compare", "label=old", "label=slow", "--json"])
    change = json.loads(capsys.readouterr().out)["changes"]["speed_ratio"]
    assert change["interval"] == pytest.approx([0.8757, 0.9250], abs=1e-3)  # 3.96 degrees of freedom, rounded down


def test_a_check_that_cannot_be_made_does_not_pass(capsys):
    job = "model=gpt3_175b hardware=h100 gpus=256"
    assert main(["compare", GPT3.format("bf16"), keep(400, None, job), "--fail-below", "5%"]) == 3
    assert main(["compare", GPT3.format("fp8"), keep(400, None, job), "--fail-below", "5%"]) == 2
    assert main(["compare", GPT3.format("bf16"), keep(400, None, job, flags=["proxy"]), "--fail-below", "5%"]) == 2
    assert main(["compare", "latest", "latest", "--fail-below", "5"]) == 2


def test_other_work_is_warned_of_and_unstated_settings_are_no_differences():
    against = compare(
        find_published(GPT3.format("bf16")), result("hardware=h100", tokens_per_s=1, tokens_per_s_per_gpu=1)
    )
    assert "not comparable" in against.warnings[0] and "train.lr" not in against.differences
    assert against.differences["model.name"] == ["gpt3_175b", "llama32_1b"]


OURS_OVER_THEIRS = {
    "causal": (0.96, 1.04),
    "causal_no_mtp": (0.99, 1.01),
    "causal_wide_mamba": (0.92, 0.96),
    "full": (0.88, 1),
    "gpt_oss_old": (1.11, 1.21),  # the lowest is at 8,192 tokens
    "own": (1, 1.15),  # AutoModel's
}


def test_published_flops_are_recomputed_and_agree_with_the_tables_that_share_our_convention():
    results = {result.id: result for result in published_results()}
    assert len(results) == 489 and all(r.basis == "published" and r.method["source"] for r in results.values())
    for row in (row for row in training_rows() if row["model_tflops_per_gpu"]):
        ratio = results[row["id"]].metrics["model_tflops_per_gpu"] / float(row["model_tflops_per_gpu"])
        low, high = OURS_OVER_THEIRS[row["convention"]]
        assert low < ratio < high, row["id"]
    assert {r.metrics["mfu"] for r in results.values() if r.setting("hardware").startswith("tpu")} == {None}


def test_a_users_sheet_wins_over_the_list_prices(tmp_path):
    def price(provider=None, **budget):
        job = spec("hardware=h100")
        return price_for(dataclasses.replace(job, provider=provider, budget=dataclasses.replace(job.budget, **budget)))

    sheet = tmp_path / "prices.csv"
    sheet.write_text("Our rates;;\r\nProvider;System;USD per GPU hour\r\nAWS;H100 SXM;$3,50\r\n", encoding="utf-8-sig")
    assert (price("aws").usd_per_gpu_hour, price("aws").indicative, price("nobody")) == (6.88, True, None)
    assert (price("aws", prices=str(sheet)).usd_per_gpu_hour, price(prices=str(sheet)).indicative) == (3.5, False)
    assert price(prices=str(sheet), usd_per_gpu_hour=2.0).usd_per_gpu_hour == 2
    sheet.write_text("hardware,price\nh100,€3.50\n")
    with pytest.raises(InputError, match="US dollars"):
        price(prices=str(sheet))
