"""`--fail-below` on any metric, and `previous` as the baseline."""

import json

import pytest

import harness
from harness.cli.main import main
from harness.results.store import Store
from tests.support.made_up_runs import served, trained

DAY = 24 * 60


def with_metrics(run, **metrics):
    run.metrics |= metrics
    return run


def keep(*runs):
    for run in runs:
        Store().create(run.id).publish(run)


@pytest.fixture
def compare(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(*words, limits=(), status=0):
        assert main(["compare", *words, *(f"--fail-below={limit}" for limit in limits)]) == status
        return capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("metric", "before", "after", "limit", "regression"),
    [
        ("peak_memory_bytes", 100, 106, "=5%", True), ("peak_memory_bytes", 100, 105, "=5%", False),
        ("peak_memory_bytes", 100, 50, "=5%", False), ("peak_memory_bytes", 100, 240, "=150%", False),
        ("tokens_per_joule", 100, 94, "=5%", True), ("tokens_per_joule", 100, 200, "=5%", False),
        ("requests_failed", 0, 0, "=0%", False), ("requests_failed", 0, 1, "=50%", True),
        ("requests_failed", 2, 0, "=0%", False), ("within_limits_share", 1, 0, "=5%", True),
        ("ttft_ms", {"p50": 9, "p99": 10}, {"p50": 9, "p99": 12}, ".p99=10%", True),
        ("ttft_ms", {"p50": 9, "p99": 10}, {"p50": 9, "p99": 12}, "=10%", False),
    ],
)  # fmt: skip
def test_a_metric_is_gated_in_its_own_direction(compare, metric, before, after, limit, regression):
    keep(with_metrics(served(0), **{metric: before}), with_metrics(served(1), **{metric: after}))
    shown = compare("previous", "latest", limits=[metric + limit], status=3 * regression)
    assert (f"in the {metric}" in shown.err) == regression and f"{metric}{limit.partition('=')[0]} may" in shown.out
    document = json.loads(compare("previous", "latest", "--json", limits=[metric + limit], status=3 * regression).out)
    assert [check["verdict"] for check in document["checks"]] == ["regression" if regression else "pass"]


def test_every_limit_counts_and_the_speed_only_when_it_is_asked_for(compare):
    a, b = trained(0), trained(1, 8000.0)
    assert harness.compare(a, b, fail_below="peak_memory_bytes=5%").regression is False
    for limits in (["5%", "peak_memory_bytes=5%"], "peak_memory_bytes=5%,5%", ("mfu=5%", "power_w=5%")):
        assert harness.compare(a, b, fail_below=limits).regression is True


def test_a_rise_that_the_noise_explains_is_no_regression():
    def verdict(*watts):
        runs = [with_metrics(trained(n), power_w=each) for n, each in enumerate((500, 501, 499, *watts))]
        return harness.compare(runs[:3], runs[3:], fail_below="power_w=5%").verdicts[0]

    assert (verdict(400, 750, 560), verdict(560, 561, 559)) == ("within noise", "regression")


@pytest.mark.parametrize(
    ("other", "limit", "why"),
    [
        (with_metrics(trained(1), power_w=None), "power_w=5%", "run-00001 has no power_w"),
        (trained(1), "ttft_ms.p99=5%", "has no ttft_ms.p99"),
        (trained(1, train__seq_len=64), "power_w=5%", "different work"),
        (trained(1, flags=["emulated"]), "power_w=5%", "emulated"),
        (trained(1), "power=5%", "power_w"),
        (trained(1), "params_total=5%", "cannot gate"),
        (trained(1), "losses=5%", "cannot gate"),
        (trained(1), "mfu=100%", "under 100"),
        (trained(1), "power_w=5", "such as power_w=5%"),
        (trained(1), "power_w=nan%", "such as power_w=5%"),
    ],
)
def test_a_limit_that_cannot_be_judged_exits_2_though_the_speed_passes(compare, other, limit, why):
    keep(trained(0), other)
    assert why in compare("run-00000", "run-00001", limits=["5%", limit], status=2).err


def test_a_regression_does_not_hide_a_check_that_was_not_made(compare):
    keep(trained(0), with_metrics(trained(1, 5000.0), power_w=None))
    assert "not checked: run-00001 has no" in compare("previous", "latest", limits=["5%", "power_w=5%"], status=3).err


def test_in_a_suite_a_limit_concerns_the_workloads_that_have_the_metric():
    before = [trained(0), served(1), served(2, 16)]
    compared = harness.compare(before, [trained(3), served(4)], fail_below="ttft_ms.p99=5%")
    assert (compared.verdicts, compared.regression) == ([None, "pass"], False)
    with pytest.raises(harness.InputError, match="run-00005 has no ttft_ms"):
        harness.compare(before, [served(4), with_metrics(served(5, 16), ttft_ms=None)], fail_below="ttft_ms.p99=5%")


def test_one_label_for_every_night_sets_the_last_against_the_one_before(compare):
    for day, rate in enumerate((5000.0, 10_000.0, 9000.0)):
        keep(*(trained(day * DAY + n, rate + n, label="nightly", repeats=2) for n in range(2)))
    document = json.loads(compare("previous", "label=nightly", "--json", limits=["5%"], status=3).out)
    assert (sorted(document["a_ids"]), document["b_ids"]) == (["run-01440", "run-01441"], ["run-02880", "run-02881"])


def test_runs_that_are_named_are_all_judged_against_what_came_before_them(compare):
    keep(trained(0), trained(1, 9000.0), trained(2, 9001.0))
    document = json.loads(compare("previous", "run-00001,run-00002", "--json", limits=["5%"], status=3).out)
    assert (document["a_ids"], document["b_ids"]) == (["run-00000"], ["run-00001", "run-00002"])


def test_a_new_job_is_named_and_takes_no_other_jobs_baseline(compare):
    keep(trained(0), trained(1, label="tonight"), trained(2, 10.0, label="tonight", precision="fp8cs"))
    assert "not checked: B's run-00002: no earlier run" in compare("previous", "label=tonight", limits=["5%"]).err
    assert "no earlier run" in compare("previous", "latest", status=2).err
    assert "comes first" in compare("latest", "previous", status=2).err


@pytest.mark.parametrize("precision", ["bf16", "fp8cs"])
def test_a_job_that_failed_tonight_stops_the_gate_whether_or_not_it_has_a_past(compare, precision):
    failed = trained(3, label="tonight", precision=precision)
    failed.status = "oom"
    keep(trained(0), served(1), served(2, label="tonight"), failed)
    assert "ended as oom" in compare("previous", "label=tonight", limits=["5%"], status=2).err


def test_elsewhere_previous_is_the_run_before_the_latest(capsys):
    keep(trained(0), served(1), trained(2))
    assert main(["show", "previous", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["id"] == "run-00000"
