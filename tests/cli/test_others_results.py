"""Someone else's result is data: it chooses no variable or endpoint, and no value in it gives a traceback."""

import copy
import json

import pytest

from harness.cli import rerun
from harness.results.record import Result
from harness.results.shapes import misfit
from harness.results.store import Store
from tests.support.programs import ROOT
from tests.support.specs import refusal, result

RELEASED = sorted((ROOT / "tests/released/00fbfea/store").glob("*/result.json"))


def released(label):
    return next(each for path in RELEASED if (each := json.loads(path.read_text()))["config"]["label"] == label)


def saved(document, tmp_path):
    (path := tmp_path / "theirs.json").write_text(json.dumps(document))
    return path


@pytest.fixture
def started(monkeypatch):
    specs = []
    monkeypatch.setattr(
        rerun, "run_and_print", lambda _, jobs: specs.extend(job.spec or job.server for job in jobs) or 0
    )
    return specs


@pytest.mark.parametrize("imported", [True, False])
def test_their_variables_apply_only_when_typed_or_trusted(cli, started, tmp_path, imported):
    theirs = released("pretrain")
    theirs["config"]["env"] = {"PYTHONPATH": "/theirs"}
    name = saved(theirs, tmp_path)
    if imported:
        cli("import", name)
        name = theirs["id"]
    assert "env.PYTHONPATH=/theirs" in cli("rerun", name, status=2).err and not started
    for words in (["--trust"], ["env.PYTHONPATH=/mine"], ["env.PYTHONPATH=null"]):
        cli("rerun", name, *words)
    assert [spec.env.get("PYTHONPATH") for spec in started] == ["/theirs", "/mine", None]


def test_their_endpoint_gets_no_key_unless_both_are_typed(cli, started, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up")
    theirs = released("server")
    theirs["config"]["infer"]["api_key_env"] = "HF_TOKEN"
    path = saved(theirs, tmp_path)
    said = cli("rerun", path, status=2).err
    assert f"infer.endpoint={theirs['config']['infer']['endpoint']}" in said and "infer.api_key_env=HF_TOKEN" in said
    cli("rerun", path, "infer.endpoint=http://127.0.0.1:9/v1", status=2)
    cli("rerun", path, "infer.endpoint=http://127.0.0.1:9/v1", "infer.api_key_env=MY_KEY")
    assert [spec.infer.api_key_env for spec in started] == ["MY_KEY"]


def test_the_stores_own_run_needs_no_trust(cli, started):
    own = result("env.NCCL_DEBUG=INFO")
    folder = Store().create(own.id)
    folder.write("run.log", "")
    folder.publish(own)
    cli("rerun", own.id)
    assert started[0].env["NCCL_DEBUG"] == "INFO"


def test_an_interpolation_in_stored_text_stays_text(cli, started, tmp_path):
    theirs = released("pretrain")
    theirs["config"] |= {"env": {}, "label": "${oc.env:HOME}", "smoke": True, "smoke_changes": ["${oc.env:HOME}"]}
    cli("rerun", saved(theirs, tmp_path))
    assert started[0].label == "${oc.env:HOME}" == started[0].smoke_changes[0]


def test_a_secret_that_a_release_stored_reaches_no_export_or_page(cli, tmp_path):
    old = result()
    old.config["env"] = {"WANDB_KEY": "hunter22", "NCCL_DEBUG": "INFO"}
    old.system = {"environment": {"TORCH_HUB": "https://me:hunter22@mirror/"}}
    Store().create(old.id).publish(old)
    for command in (["export"], ["export", "--json"], ["dashboard", "--out", "-"]):
        out, err = cli(*command)
        assert "hunter22" not in out and "NCCL_DEBUG" in out and "looks like a secret" in err
    assert json.loads(cli("show", old.id, "--json").out) == old.to_dict()


def numbers_in(value, path):
    if type(value) in (int, float):
        yield path
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            yield from numbers_in(item, (*path, key))


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.parent.name)
def test_text_in_place_of_any_figure_or_setting_is_named(path):
    whole = json.loads(path.read_text())
    assert misfit(Result.from_dict(whole)) is None
    for *parents, last in [*numbers_in(whole["metrics"], ("metrics",)), *numbers_in(whole["config"], ("config",))]:
        part = edited = copy.deepcopy(whole)
        for key in parents:
            part = part[key]
        part[last] = "n/a"
        key = ".".join(map(str, [*parents, last]))
        assert misfit(Result.from_dict(edited)) == f"{key} is 'n/a', where a number belongs"


def test_each_command_names_the_damaged_value(cli, tmp_path):
    theirs = released("pretrain")
    theirs["metrics"]["tokens_per_s_ci95"] = ["1,200", 1300]
    path = saved(theirs, tmp_path)
    for command in (["import", path], ["show", path], ["compare", path, path]):
        assert "metrics.tokens_per_s_ci95.0 is '1,200'" in cli(*command, status=2).err


def test_an_export_whose_model_plan_would_refuse_is_not_imported(cli, tmp_path):
    theirs = released("pretrain")
    theirs["config"]["model"] |= {"experts": 8, "top_k": 2, "expert_ffn": 32}
    reason = refusal("model=tiny", "model.experts=8", "model.top_k=2", "model.expert_ffn=32")
    assert reason in cli("import", saved(theirs, tmp_path), status=2).err


def test_a_latency_with_no_median_is_shown(cli, tmp_path):
    theirs = released("server")
    theirs["metrics"]["ttft_ms"] = {"mean": 12.5, "p50": None, "p90": None, "p99": None}
    assert "mean 12.50 ms" in cli("show", saved(theirs, tmp_path)).out


@pytest.mark.parametrize(("cell", "day"), [("14/11/2025", "2025-11-14"), ("03/11/2025", None)])
def test_an_export_with_a_respelled_date_keeps_it_or_says_so(cli, tmp_path, cell, day):
    (path := tmp_path / "runs.csv").write_text(
        f"id,started_at,status,basis,flags,workload\nimported-1,{cell},ok,imported,,pretrain\n"
    )
    out, err = cli("import", path, "--json")
    assert json.loads(out)[0]["started_at"].startswith(day) if day else "dated at the import" in err
