"""A store that commit 00fbfea wrote, opened by a harness whose Spec has gained settings in every section."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.programs import ROOT, run

RELEASED = Path(__file__).with_name("00fbfea") / "store"
STORED = {
    (document := json.loads(path.read_text()))["config"]["label"]: document for path in RELEASED.glob("*/result.json")
}
QUEUED = "20261226-073800-tiny-fp32-2b096fd2"
GROWN = ("PrecisionSpec", "HardwareSpec", "TrainSpec", "InferSpec", "CheckpointSpec", "BudgetSpec", "Spec")


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """A copy of the package with new fields."""
    folder = tmp_path_factory.mktemp("later")
    for name in ("harness", "conf"):
        shutil.copytree(ROOT / name, folder / name)
    declared = [(name, "config/spec.py") for name in GROWN] + [("ModelSpec", "architecture/model.py")]
    for name, file in declared:
        lines = (path := folder / "harness" / file).read_text().splitlines(keepends=True)
        lines.insert(lines.index(f"class {name}:\n") + 1, "    added_later: int = 0\n")
        path.write_text("".join(lines))
    return folder


@pytest.fixture
def harness(later, store):
    shutil.copytree(RELEASED, store, ignore=shutil.ignore_patterns(".submitted"))

    def call(*arguments, status=0, **variables):
        environment = os.environ | {"PYTHONPATH": str(later)} | variables
        return run([sys.executable, "-P", "-m", "harness", *arguments], status, env=environment).stdout

    return call


def test_every_result_opens_whole(harness, tmp_path):
    assert set(STORED) == {"pretrain", "inference", "goodput", "bench", "import", "server"}
    assert {each["config"]["label"]: each for each in json.loads(harness("export", "--json"))} == STORED
    for document in STORED.values():
        assert document["id"] in harness("show", document["id"])
    with_default = json.loads(harness("list", "model.added_later=0", "--json"))
    assert {each["config"]["label"] for each in with_default} == {"pretrain", "inference", "goodput"}
    assert json.loads(harness("dashboard", "--out", tmp_path / "page.html", "--json"))["runs"] == len(STORED)


@pytest.mark.parametrize("label", ["pretrain", "inference", pytest.param("goodput", marks=pytest.mark.slow)])
def test_a_rerun_is_the_same_work(harness, label):
    old = STORED[label]
    new = json.loads(harness("rerun", old["id"], "--json"))
    assert (
        new["status"] == "ok"
        and new["config"]["model"].items() >= (old["config"]["model"] | {"added_later": 0}).items()
    )
    assert new["metrics"].get("losses") == pytest.approx(old["metrics"].get("losses"), abs=1e-3)
    comparison = json.loads(harness("compare", old["id"], new["id"], "--json"))
    assert all(key.startswith("system.") for key in comparison["differences"])
    assert comparison["metrics"]["speed_ratio"] > 0


def test_a_job_that_was_queued_still_runs(harness, store):
    harness("submitted", HARNESS_RUN_FOLDER=str(store / QUEUED))
    result = json.loads(harness("show", QUEUED, "--json"))
    assert (result["status"], result["config"]["label"]) == ("ok", "queued")
    assert result["metrics"]["losses"] == pytest.approx(STORED["pretrain"]["metrics"]["losses"], abs=1e-3)


@pytest.mark.slow
def test_a_checkpoint_resumes(harness, store):
    old = STORED["goodput"]
    resume = f"checkpoint.resume={store / old['id'] / 'checkpoints'}"
    new = json.loads(harness("rerun", old["id"], resume, "faults=[]", "train.steps=8", "--json"))
    unbroken = STORED["pretrain"]["metrics"]["losses"]  # the same job for 8 steps; the checkpoint is of step 6
    assert new["metrics"]["losses"][-2:] == pytest.approx(unbroken[-2:], abs=1e-3)
    assert new["metrics"]["badput_s"]["restore"] > 0
