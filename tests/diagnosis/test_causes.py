"""Results with one known fault each, made by the real audit from made-up readings."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.cli.main import main
from harness.diagnosis.step_causes import bubble_share
from harness.estimate.throughput import project
from harness.metrics.breakdown import PARTS
from harness.results.store import Store
from tests.support.made_up_ranks import finished
from tests.support.made_up_runs import served
from tests.support.specs import spec

RECIPE = "recipe=llama3_70b_pretrain_64gpu_h100_fp8cs"
DENSE = "hardware=h100 gpus=8 model=llama31_8b backend=megatron train.seq_len=4096"  # no figure is published for it
SLOW = {"equal_work_s": [0.08] * 5}
IMAGE = {"libraries": {"torch": "2.12.0a0+0291f960b6", "megatron-core": "0.18.0", "transformer-engine": "2.16.0"}}


def profiled(result, **parts_s):
    parts = dict.fromkeys(PARTS, 0.0) | parts_s
    result.metrics |= {"step_breakdown_s": parts, "profiled_step_s": sum(parts.values())}
    return result


def costs(result):
    return {cause.name: cause.cost_share for cause in harness.explain(result).causes}


def at_share_of_published(words, share, **more):
    job = spec(words)
    rate = harness.plan(*words.split()).method["published"]["tokens_per_s_per_gpu"]
    return finished(job, job.tokens_per_step / job.gpus / rate / share, **more)


def test_a_healthy_run_has_no_cause_and_says_what_a_profile_would_add():
    explanation = harness.explain(result := finished(spec(DENSE), 2.0))
    assert (explanation.causes, explanation.summary[:19]) == ([], "Nothing stands out.")
    assert f"`harness rerun {result.id} profile.steps=2`" in explanation.notes[0]
    assert sum(part.planned_s or 0 for part in explanation.parts) == pytest.approx(project(spec(DENSE)).step_time_s)
    assert costs(profiled(result, gemm=1.3, attention=0.3, other_compute=0.25, exposed_communication=0.15)) == {}


@pytest.mark.parametrize(
    ("by_rank", "name", "cost", "evidence"),
    [
        ({5: SLOW}, "slow_rank", 1 - 0.05 / 0.08, "rank 5 on n1 takes 1.60 times"),
        (dict.fromkeys(range(4, 8), SLOW), "slow_rank", 1 - 0.05 / 0.08, "every rank of node n1 takes 1.60 times"),
        ({2: {"throttle_reasons": ["hardware_thermal"], "sm_clock_mhz": 1350}}, "throttling", 0.25, "rank 2 on n0"),
        ({2: {"power_limit_w": 400, "sm_clock_mhz": 1440}}, "power_limit", 0.2, "the limit is 400 W"),
        ({rank: {"power_limit_w": 400} for rank in range(8)}, "power_limit", None, "the mean clock was 1,800 MHz"),
        ({7: {"data_wait_s": 6.0}}, "data_wait", 0.3, "waited 6.00 s of 20.00 s"),
        ({0: {"other_processes": 2}}, "shared_gpu", None, "2 other process"),
    ],
)
def test_a_fault_of_the_machine_is_the_only_cause(by_rank, name, cost, evidence):
    (cause,) = harness.explain(finished(spec(f"{DENSE} train.steps=20 train.warmup=10"), 2.0, by_rank)).causes
    assert (cause.name, cause.cost_share) == (name, pytest.approx(cost)) and evidence in cause.evidence


def one_forward_one_backward(stages, micro_batches):
    """The idle share of a simulated pipeline, whose backward passes take twice the time."""
    todo = []
    for stage in range(stages):
        ahead = min(stages - 1 - stage, micro_batches)
        turns = [[("f", n + ahead)] * (n + ahead < micro_batches) + [("b", n)] for n in range(micro_batches)]
        todo.append([("f", n) for n in range(ahead)] + [each for turn in turns for each in turn])
    free, done = [0] * stages, {}
    while any(todo):
        for stage in (stage for stage in range(stages) if todo[stage]):
            kind, number = todo[stage][0]
            source = stage - 1 if kind == "f" else stage + 1
            if source in (-1, stages) or (kind, number, source) in done:
                start = max(free[stage], done.get((kind, number, source), 0))
                free[stage] = done[(*todo[stage].pop(0), stage)] = start + (1 if kind == "f" else 2)
    return 1 - 3 * micro_batches / max(free)


@given(st.integers(1, 8), st.integers(1, 20), st.integers(1, 3))
def test_the_bubble_is_that_of_a_simulated_schedule(stages, micro_batches, copies):
    sizes = {"gpus": 2 * stages * copies, "parallel.tp": 2, "parallel.pp": stages, "parallel.vp": 1, "parallel.cp": 1}
    sizes |= {"train.micro_batch": 3, "train.global_batch": 3 * micro_batches * copies}
    assert bubble_share(sizes.get) == pytest.approx(one_forward_one_backward(stages, micro_batches))


def test_waiting_in_the_bubble_is_not_counted_again_as_communication():
    result = finished(spec(f"{DENSE} parallel.pp=8 train.global_batch=7 train.micro_batch=1"), 2.0)
    assert costs(profiled(result, gemm=0.95, exposed_communication=1.05)) == {"pipeline_bubble": 0.5}
    found = costs(profiled(result, gemm=0.6, exposed_communication=1.4))
    assert list(found.items()) == [("pipeline_bubble", 0.5), ("exposed_communication", pytest.approx(0.2))]


def test_idle_time_that_the_profiler_added_is_not_the_hosts():
    result = finished(spec(DENSE), 2.0)
    assert costs(profiled(result, gemm=1.95, idle=1.05)) == {}
    assert costs(profiled(result, gemm=1.2, idle=1.8)) == {"host_wait": pytest.approx(0.4)}


def test_the_rank_that_waits_least_among_its_stage_is_the_late_one():
    def rows(*waits):
        return [{"rank": n, "step_s": 2.0, "parts_s": {"exposed_communication": s}} for n, s in enumerate(waits)]

    result = finished(spec(f"{DENSE} parallel.pp=2 train.global_batch=256"), 2.0)
    result.metrics["rank_breakdowns"] = rows(0.7, 0.7, 0.7, 0.7, 0.1, 0.1, 0.1, 0.1)
    assert costs(result) == {}
    result.metrics["rank_breakdowns"] = rows(0.7, 0.7, 0.1, 0.7, 0.1, 0.1, 0.1, 0.1)
    (cause,) = harness.explain(result).causes
    assert cause.cost_share == pytest.approx(0.3) and "wait for rank 2" in cause.evidence


def test_a_fallback_kernel_has_a_cost_only_with_a_profile():
    result = finished(spec(DENSE), 2.0, method={"attention_kernel": "math"})
    assert costs(result) == {"fallback_kernel": None}
    kernel = {"name": "fmha_cutlassF", "part": "attention", "time_s": 0.5, "launches": 32, "why": "it is slow"}
    result.metrics["fallback_kernels"] = [kernel]
    assert costs(profiled(result, gemm=1.5, attention=0.5)) == {"fallback_kernel": 0.25}


def test_a_run_under_its_reference_is_told_how_it_differs():
    changed = f"{RECIPE} megatron.tp_comm_overlap=false train.steps=60"
    old = {"libraries": IMAGE["libraries"] | {"transformer-engine": "2.4.0"}, "cudnn": 90800}
    explanation = harness.explain(at_share_of_published(changed, 0.8, system=old))
    causes = {cause.name: cause for cause in explanation.causes}
    assert "reaches 80.0% of its reference" in explanation.summary
    assert causes["settings"].evidence == "megatron.tp_comm_overlap: false here, true there"
    assert causes["settings"].cost_basis == "projected"
    assert (
        "transformer-engine: 2.4 here" in causes["libraries"].evidence
        and "cudnn: 9.8 here" in causes["libraries"].evidence
    )
    assert costs(at_share_of_published(RECIPE, 1.0, system=old)) == {}
    assert "slow everywhere" in harness.explain(at_share_of_published(RECIPE, 0.8)).summary


def test_two_profiles_divide_the_difference_for_equal_work():
    slow = profiled(finished(spec(f"{DENSE} train.global_batch=16"), 3.0), gemm=1.7, exposed_communication=1.3)
    fast = profiled(finished(spec(f"{DENSE} train.global_batch=32"), 4.0), gemm=3.2, exposed_communication=0.8)
    difference = harness.explain(slow, fast).difference
    assert (difference.run_step_s, difference.other_step_s, difference.other_scale) == (3.0, 2.0, 0.5)
    shares = [(part.part, pytest.approx(part.share)) for part in difference.parts[:2]]
    assert shares == [("exposed_communication", 0.9), ("gemm", 0.1)]
    assert difference.settings["train.global_batch"] == [16, 32]
    assert {part.share for part in harness.explain(slow, slow).difference.parts} == {None}


def test_without_profiles_the_causes_divide_it(store, capsys):
    runs = [finished(spec(DENSE), 3.2, {5: SLOW}), finished(spec(DENSE), 1.9)]
    for run in runs:
        Store(store).create(run.id).publish(run)
    assert main(["explain", runs[0].id, runs[1].id, "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    shares = {part["part"]: part["share"] for part in document["difference"]["parts"]}
    assert shares == pytest.approx({"slow_rank": 1.2 / 1.3, "unexplained": 0.1 / 1.3})
    assert main(["explain", runs[0].id, runs[1].id]) == 0
    text = capsys.readouterr().out
    assert "1. a slow rank: at most 38% of the step" in text and "takes 1.68 times as long" in text


def test_an_explanation_says_what_kind_of_figures_it_rests_on(capsys):
    assert main(["explain", "published-qwen3_30b_a3b-fp8mx-8xgb300-megatron_bridge-26.08"]) == 0
    assert capsys.readouterr().out.splitlines()[0].endswith("on 8 x gb300 (published)")
    notes = " ".join(harness.explain(finished(spec("device=cpu precision=nvfp4 model.layers=3"), 2.0)).notes)
    assert all(said in notes for said in ("on a CPU", "flagged emulated", "flagged proxy"))


def test_every_released_and_published_kind_of_result_is_explained_or_refused(capsys):
    store = Store("tests/released/00fbfea/store")
    results = store.list().results
    for result in results:
        status = main(
            ["explain", result.id, "published-qwen3_30b_a3b-fp8mx-8xgb300-megatron_bridge-26.08", f"store={store.root}"]
        )
        assert status == (0 if result.status in ("ok", "interrupted") else 2), capsys.readouterr().err
    assert {"pretrain", "inference", "goodput", "bench"} <= {result.workload for result in results}
    assert harness.explain(served(0)).planned_step_s is None
    with pytest.raises(harness.InputError, match="is projected, and nothing in it was timed"):
        harness.explain(harness.plan("hardware=h100"))
