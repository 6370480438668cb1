"""The page's commands against the real composition and planner."""

import shlex

import pytest

from harness.config.compose import compose_jobs, compose_spec
from harness.config.spec import BudgetSpec
from harness.estimate.plan import plan_metrics
from harness.explorer.document import build_document
from harness.explorer.shipped import recipes
from harness.results.store import Store
from tests.support.made_up_runs import sample_results, users_results

pytestmark = pytest.mark.slow
RESULTS = {result.id: result for result in (*sample_results(), *users_results())}


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    return build_document(list(RESULTS.values()), Store(tmp_path_factory.mktemp("store")), BudgetSpec())


def planned(command):
    """Each point's Spec and plan, which must fit."""
    words = shlex.split(command)
    overrides, base = [word for word in words if "=" in word], RESULTS[words[2]].config if "rerun" in words else None
    for job in compose_jobs(overrides, here=False, sweep="-m" in words, base=base, submitting="submit" in words):
        assert job.spec, f"{command}: {job.refusal}"
        plan = plan_metrics(job.spec)
        assert plan["fits"] is True, command
        assert words[1] != "run" or job.spec.gpus <= (job.spec.hardware.gpus_per_node or 8), command
        yield job.spec, plan


def test_plan_accepts_every_command_for_a_result_and_says_that_it_fits(document):
    commands = {run.get("command") for run in document["runs"]}
    commands |= {point.get(key) for point in document["training"] + document["inference"] for key in ("pair", "onGpu")}
    assert len(commands) > 200
    for command in commands - {None}:
        assert list(planned(command))


def test_projections_are_those_of_their_commands(document):
    """A recipe has up to five sizes, so this stride takes each size in turn."""
    for run in document["plans"][::4]:
        ((spec, plan),) = planned(run["command"])
        assert run["metrics"]["tokens_per_s_per_gpu"] == pytest.approx(plan["tokens_per_s_per_gpu"], rel=1e-5)
        assert "gpus=" in run["command"] or spec == recipes()[spec.recipe]


def test_bounds_are_those_of_their_commands(document):
    """One rule makes some ten thousand, so a stride takes every model, GPU, precision and load in turn."""
    for place, job in enumerate(document["bounds"][::23]):
        for load, gpus, rate, *_ in job["loads"][place % 10 :][:1]:
            start = "submit slurm" if gpus > job["nodeGpus"] else "run"
            ((_, plan),) = planned(f"harness {start} {' '.join(job['words'])} gpus={gpus} infer.concurrency={load}")
            assert rate == pytest.approx(plan["output_tokens_per_s_bound"], rel=1e-5)


def test_a_command_keeps_what_its_result_states_or_there_is_none(document):
    runs = {run["id"]: run for run in document["runs"]}
    ((spec, _),) = planned(runs["median-only"]["command"])
    assert (spec.infer.rate, spec.infer.concurrency, spec.infer.input_len) == (2.5, 16, 64)
    assert compose_spec([*runs["with-faults"]["command"].split()[2:], "repeats=3"]).recovers
    ((spec, _),) = planned(next(run["command"] for name, run in runs.items() if "gpt3_175b-bf16-2048xh100" in name))
    assert (spec.gpus, spec.parallel.tp, spec.parallel.pp, spec.parallel.vp) == (2048, 4, 8, 12)
    assert "command" not in runs["imported-1"] and "names no model" in runs["imported-1"]["noCommand"]
    assert "harness run model=tiny" in {point.get("onGpu") for point in document["training"]}
