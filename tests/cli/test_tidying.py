"""`harness rm` and `harness label`."""

import json
import os
import pty
import shutil

import pytest
import yaml

from harness.results.store import ON_KUBERNETES, Store
from tests.support.made_up_runs import trained
from tests.support.programs import ROOT

RUNS = ["run-00000", "run-00001", "run-00002"]


@pytest.fixture(autouse=True)
def runs(store):
    for number, label in enumerate(("old", "old", "new")):
        result = trained(number, label=label)
        Store().create(result.id).publish(result)


def left(store):
    return sorted(path.name for path in store.glob("[!.]*"))


def labels():
    return [result.setting("label") for result in Store().list().results]


@pytest.mark.parametrize(("answer", "kept"), [(b"y\n", RUNS[2:]), (b"\n", RUNS), (b"no\n", RUNS), (b"\x04", RUNS)])
def test_rm_lists_the_runs_and_asks(cli, store, monkeypatch, answer, kept):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    with os.fdopen(terminal) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        said = cli("rm", "label=old")
    os.close(keyboard)
    assert [name in said.out for name in RUNS] == [True, True, False] and "Delete 2 run(s)" in said.err
    assert left(store) == kept


def test_a_script_must_say_yes_and_what_to_delete(cli, store):
    assert "--yes" in cli("rm", "label=old", status=2).err
    for words in ([], [""], ["run-0000"], ["latest", "no-such-run"], ["lable!=new"]):
        cli("rm", *words, "--yes", status=2)
    assert json.loads(cli("rm", "latest", "--dry-run", "--yes", "--json").out)[0]["deleted"] is False
    assert json.loads(cli("rm", "label=none", "--yes", "--json").out) == [] and left(store) == RUNS
    deleted = json.loads(cli("rm", "latest", store / RUNS[0], "--yes", "--json").out)
    assert [(each["id"], each["deleted"]) for each in deleted] == [(RUNS[2], True), (RUNS[0], True)]
    assert left(store) == [RUNS[1]]


def test_nothing_outside_the_store_is_deleted_or_labelled(cli, store, tmp_path):
    outside = shutil.copytree(store / RUNS[0], tmp_path / "outside")
    before = (outside / "result.json").read_text()
    (store / "notes").mkdir()
    (store / "notes/todo.txt").write_text("mine")
    for word in (outside, outside / "result.json", store, store / "..", store / RUNS[0] / "..", "notes"):
        cli("rm", word, "--yes", "--force", status=2)
        cli("label", word, "changed", status=2)
    (store / "link").symlink_to(outside)
    (store / RUNS[0] / "checkpoints").symlink_to(outside)
    assert "is a link" in cli("label", "link", "changed", status=2).err
    document = json.loads((store / RUNS[1] / "result.json").read_text())
    (store / RUNS[1] / "result.json").write_text(json.dumps(document | {"id": "../outside"}))
    cli("rm", "label=old", "--yes")
    assert left(store) == ["notes", RUNS[2]] and (outside / "result.json").read_text() == before


def test_a_job_without_a_result_goes_only_by_name_and_with_force(cli, store):
    (store / "queued").mkdir()
    (store / "queued/job.json").write_text("{}")
    (store / ".submitted").mkdir()
    (store / ".submitted/queued").write_text("no scheduler is asked about this")
    assert "is submitted" in cli("rm", RUNS[0], "queued", "--yes", status=2).err
    assert "no result" in cli("label", RUNS[0], "queued", "changed", status=2).err
    assert labels() == ["old", "old", "new"]
    cli("rm", "label!=none", "--yes", "--force")
    assert left(store) == ["queued"]
    cli("rm", "queued", "--yes", "--force")
    assert [path.name for path in store.rglob("*")] == [".submitted"]


def test_a_kubernetes_jobs_record_goes_with_it_even_without_a_folder(cli, store):
    (records := store / ON_KUBERNETES).mkdir()
    for name in ("elsewhere", RUNS[0]):
        (records / name).write_text("{}")
    assert "is submitted" in cli("rm", "elsewhere", "--yes", status=2).err
    cli("rm", "elsewhere", RUNS[0], "--yes", "--force")
    assert left(store) == RUNS[1:] and not list(records.iterdir())


def test_a_label_is_set_and_removed_and_stays_text(cli):
    label = "=SUM(A1) <b>${oc.env:HOME} é"
    changes = json.loads(cli("label", "label=old", label, "--json").out)
    assert changes == [{"id": name, "was": "old", "label": label} for name in RUNS[:2]]
    cli("label", "latest", "lr=3e-4")
    cli("label", RUNS[0], "--remove")
    assert labels() == [None, label, "lr=3e-4"]
    cli("label", "latest", "--to", "seed=1")
    assert labels()[2] == "seed=1"


@pytest.mark.parametrize(
    "words",
    [["latest"], RUNS[:2], ["label=old", "status=ok"], ["latest", ""], ["latest", "hf_" + "a" * 34], ["--remove"]],
)
def test_a_forgotten_empty_or_secret_label_changes_nothing(cli, words):
    cli("label", *words, status=2)
    assert labels() == ["old", "old", "new"]


def test_relabelling_keeps_the_rest_of_what_an_earlier_release_stored(cli, tmp_path):
    old = shutil.copytree(ROOT / "tests/released/00fbfea/store", tmp_path / "old", ignore=lambda *_: [".submitted"])
    before = {path: json.loads(path.read_text()) | {"unknown": [1]} for path in old.glob("*/result.json")}
    for path, document in before.items():
        path.write_text(json.dumps(document))
        path.chmod(0o640)
    cli("label", "schema=1", "kept", "--store", old)
    assert len(before) == 6
    for path, document in before.items():
        document["config"]["label"] = "kept"
        assert json.loads(path.read_text()) == document and path.stat().st_mode & 0o777 == 0o640
        assert yaml.safe_load(path.with_name("config.yaml").read_text()) == document["config"]


def test_a_full_disk_leaves_the_result_as_it_was(cli, store, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert "No space" in cli("label", "latest", "changed", status=2).err
    assert labels()[2] == "new" and [path.name for path in (store / RUNS[2]).iterdir()] == ["result.json"]
