"""Which earlier run a nightly run is held against."""

import pytest

from harness.results.previous import newest_of_each_job, previous_of, previous_runs
from tests.support.made_up_runs import imported, served, trained

DAY = 24 * 60


def changed(run, **fields):
    vars(run).update(fields)
    return run


def test_it_is_the_last_earlier_run_whatever_the_software_label_and_order():
    runs = [trained(3), trained(0), trained(2, label="tonight"), trained(1, torch="2.9.0", seed=7)]
    assert previous_of(runs[2], runs) is runs[3]
    assert previous_of(runs[1], runs) is None
    assert previous_of(trained(9), runs) is runs[0]


@pytest.mark.parametrize(
    "unfit",
    [
        *({"status": status} for status in ("failed", "oom", "interrupted")),
        *({"basis": basis} for basis in ("projected", "rehearsed", "published", "imported")),
        *({"flags": [flag]} for flag in ("above_peak", "proxy")),
        {"started_at": ""},
    ],
    ids=str,
)
def test_a_run_that_is_no_baseline_is_passed_over(unfit):
    good, bad, tonight = trained(0), changed(trained(1), **unfit), trained(2)
    assert previous_of(tonight, [good, bad]) is good
    assert previous_of(tonight, [bad]) is None


@pytest.mark.parametrize(
    "setting",
    [
        {"precision": "fp8cs"}, {"hardware": "h200"}, {"gpus": 16}, {"backend": "te"}, {"provider": "elsewhere"},
        {"model": "qwen3_8b"}, {"model__layers": 2}, {"train__seq_len": 64}, {"smoke": True},
        {"precision__emulate": True},
    ],
    ids=str,
)  # fmt: skip
def test_other_work_or_another_system_is_never_taken(setting):
    assert previous_of(trained(1), [trained(0, **setting)]) is None


def test_hardware_without_a_name_is_told_apart_by_its_device_or_its_server():
    a10, l4, again = (trained(n, hardware="unknown", hardware__device_names=[gpu]) for n, gpu in enumerate("ALA"))
    assert previous_of(again, [a10, l4]) is a10
    assert previous_of(l4, [a10]) is None
    here, there = (served(n, hardware=None, infer__endpoint=f"http://127.0.0.1:{n}/v1") for n in (1, 2))
    assert previous_of(there, [here]) is None


def test_the_same_job_is_preferred_and_a_retuned_one_serves_unless_it_still_runs():
    same, retuned, tonight = trained(0), trained(1, train__micro_batch=4), trained(2)
    assert previous_of(tonight, [same, retuned]) is same
    assert previous_of(tonight, [retuned]) is retuned
    assert previous_runs(tonight, [retuned], beside=[trained(3, train__micro_batch=4)]) == []


@pytest.mark.parametrize("settings", [[{"repeats": 3}] * 3, [{"seed": seed} for seed in range(3)]])
def test_a_runs_own_repeats_are_not_its_past(settings):
    nights = [[trained(day * DAY + n, label="nightly", **each) for n, each in enumerate(settings)] for day in range(3)]
    nights[1][2].status = "failed"
    stored = [run for night in nights for run in night]
    assert [previous_runs(run, stored) for run in nights[2]] == [nights[1][1::-1]] * 3
    assert previous_of(nights[0][2], stored) is None
    assert newest_of_each_job(stored) == [nights[2][::-1]]


def test_a_new_seed_each_night_is_no_sweep():
    runs = [trained(day * DAY, label="nightly", seed=day) for day in range(3)]
    assert previous_of(runs[2], runs) is runs[1]


def test_imports_follow_each_other_only_where_they_state_their_system():
    def log(day, **config):
        return changed(imported(f"log-{day}", "pretrain", {}, **config), started_at=f"2026-01-0{day}")

    job = {"model": "llama31_8b", "precision": "bf16", "gpus": 8}
    assert previous_of(log(2, **job), [log(1, **job)]) is None
    assert previous_of(log(2, **job, hardware="h100"), [log(1, **job, hardware="h100")]).id == "log-1"
