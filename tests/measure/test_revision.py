"""The commit that a result records, from real repositories."""

import shutil

import pytest

import harness
from harness.cli.main import main
from harness.measure.revision import describe_revision
from harness.measure.system import describe_host
from harness.results.export import to_csv
from harness.results.store import Store
from tests.support.made_up_runs import trained
from tests.support.programs import ROOT, require_program, run

UNKNOWN = {"harness_commit": None, "harness_dirty": None}


def sources(root):
    (root / "harness").mkdir(parents=True)
    (root / "harness/__init__.py").write_text("")
    shutil.copy(ROOT / "pyproject.toml", root)
    return root


def committed(root):
    git = [require_program("git"), "-C", root, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in ("init", "add .", "commit --no-verify --no-gpg-sign -m first"):
        run([*git, *command.split()])
    return run([*git, "rev-parse", "HEAD"]).stdout.strip()


@pytest.mark.parametrize(("file", "dirty"), [("slurm.out", False), ("harness/__init__.py", True), ("harness/é", True)])
def test_a_checkout_gives_its_commit_and_whether_it_was_changed(tmp_path, file, dirty):
    commit = committed(sources(tmp_path))
    assert describe_revision(tmp_path) == {"harness_commit": commit, "harness_dirty": False}
    (tmp_path / file).write_text("changed")
    assert describe_revision(tmp_path) == {"harness_commit": commit, "harness_dirty": dirty}


def test_another_repositorys_commit_is_never_taken(tmp_path, monkeypatch):
    theirs, ours = sources(tmp_path / "theirs"), sources(tmp_path / "ours")
    (theirs / "pyproject.toml").write_text('[project]\nname = "theirs"')
    wheel, vendored, damaged = (sources(theirs / name) for name in ("site-packages", "vendored", "damaged"))
    (wheel / "pyproject.toml").unlink()
    committed(theirs)
    (damaged / ".git").mkdir()
    assert [describe_revision(root) for root in (theirs, wheel, vendored, damaged)] == [UNKNOWN] * 4
    commit = committed(ours)
    monkeypatch.setenv("GIT_DIR", str(theirs / ".git"))
    assert describe_revision(ours)["harness_commit"] == commit
    monkeypatch.setenv("PATH", "")
    assert describe_revision(ours) == UNKNOWN


def test_show_prints_it_and_compare_shows_a_change(capsys):
    assert describe_host()["harness_commit"] == describe_revision(ROOT)["harness_commit"]
    for number, digit in enumerate("ab"):
        result = trained(number)
        result.system |= {"harness_commit": digit * 40, "harness_dirty": bool(number)}
        Store().create(result.id).publish(result)
    assert main(["show", "latest"]) == main(["compare", "previous", "latest"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert f"commit {'b' * 12}, with uncommitted changes" in shown
    assert f"system.harness_commit {'a' * 12} {'b' * 12} differs" in shown


def test_it_comes_back_from_a_csv_export(tmp_path):
    result, revision = trained(0), {"harness_commit": "1234e5" * 6 + "1234", "harness_dirty": False}
    result.system |= revision
    (tmp_path / "runs.csv").write_text(to_csv([result]))
    assert harness.import_results(tmp_path / "runs.csv")[0].system == revision
