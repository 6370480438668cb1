import json
import os
import sys

import pytest
import yaml

from harness.results.store import Store
from tests.support.programs import harness_json, run
from tests.support.specs import result


@pytest.fixture
def runs():
    made = [result(label="a\x1b[31m", tokens_per_s=1500.0, peak_memory_bytes=2**31), result("model=tiny_moe")]
    for each in made:
        Store().create(each.id).publish(each)
    return made


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("lst", "Did you mean list?"),
        ("run --bogus", "unrecognized"),
        ("run model=tiyn --json", "Did you mean tiny?"),
        ("run device=cuda", "needs a GPU"),
        ("run -m model=tiny,tiyn", "Did you mean tiny?"),
        ("run model=llama31_405b", "GiB a rank"),
        ("run store=/dev/null/x", "cannot make a folder"),
        ("run --config-dir nowhere", "not a folder"),
        ("show nothing", "no run 'nothing'"),
        ("show", "name 1 run"),
        ("list --limit -1", "0 or more"),
        ("compare a", "name 2 runs"),
        ("compare , b", "is empty"),
        ("--json list", "`harness list --json`"),
        ("model=tiny", "`harness run model=tiny`"),
        ("run --seq-len=8", "write train.seq_len=8"),
        ("run --dry-run", "`harness plan`"),
        ("run ~data", "every job has data"),
        ("run faults=kill@3", "in brackets"),
        ("run recipe=qwen3_next", "from: qwen3_next"),
        ("run model=llama31_405b gpus=8", "smoke=true"),
        ("submit slurm model=llama31_405b hardware=h100 --dry-run", "GiB a rank"),
        ("rerun", "required: RUN."),
        ("export runs.csv", "put --out before it"),
        ("dashboard --out - --json", "Name a file"),
    ],
)
def test_bad_input_is_one_line_and_stores_nothing(cli, store, arguments, said):
    shown = cli(*arguments.split(), status=2)
    assert shown.out == "" and said in shown.err and shown.err.count("\n") == 1 and not store.exists()


def test_a_sweep_under_torchrun_is_refused(cli, monkeypatch):
    for name, value in {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert "under torchrun" in cli("run", "-m", "seed=1,2", status=2).err


def test_login_node_commands_and_refusals_never_load_torch(runs):
    calls = [
        ["--help"],
        ["plan"],
        ["list"],
        ["show", "latest"],
        ["export"],
        ["run", "train.steps=-1"],
        ["run", "-c", "job"],
    ]
    script = f"import sys; from harness.cli.main import main; print([main(c) for c in {calls}], 'torch' in sys.modules)"
    assert run([sys.executable, "-c", script]).stdout.endswith("[0, 0, 0, 0, 0, 2, 0] False\n")


def test_cfg_job_prints_the_resolved_config_even_for_absent_gpus(cli):
    config = yaml.safe_load(cli("run", "--cfg", "job", "hardware=gb300", "gpus=64").out)
    assert (config["device"], config["train"]["global_batch"]) == ("cuda", 64)


def test_plan_succeeds_for_a_job_that_does_not_fit(cli, store):
    plan = json.loads(cli("plan", "model=llama31_8b", "hardware=h100", "--json").out)
    assert (plan["basis"], plan["metrics"]["fits"], plan["metrics"]["params_total"]) == ("projected", False, 8030261248)
    assert {name for name, value in plan["metrics"].items() if value is None} == set(plan["missing"])
    assert "GiB: does not fit" in cli("plan", "model=llama31_8b", "hardware=h100").out and not store.exists()


def test_list_and_show(cli, runs, store, monkeypatch):
    monkeypatch.delenv("HARNESS_STORE")
    _, row = cli("list", "model=tiny", f"store={store}").out.splitlines()
    assert row.split()[:1] + row.split()[7:11] == [runs[0].id, "1,500", "-", "2.00", "-"] and "\x1b" not in row
    assert json.loads(cli("show", runs[1].id, "--store", store, "--json").out) == runs[1].to_dict()
    assert "2.00 GiB" in cli("show", store / runs[0].id).out


@pytest.mark.parametrize(("name", "start"), [("a.csv", "id,"), ("a.json", '[{"schema"'), ("a.MD", "| run |")])
def test_export_takes_its_format_from_the_suffix(cli, runs, tmp_path, name, start):
    cli("export", "--out", tmp_path / name)
    text = (tmp_path / name).read_text()
    assert text.startswith(start) and all(each.id in text for each in runs)


def test_export_to_a_file_at_home_or_to_standard_output(cli, runs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shown = cli("export", "--json", "--out=~/a.txt")
    written = tmp_path / "a.txt"
    assert json.loads(shown.out) == {"path": str(written), "bytes": written.stat().st_size, "runs": 2}
    assert "as json" in shown.err and cli("export", "--out", "-").out.startswith("id,")


def test_the_run_or_file_may_follow_the_overrides(cli, runs, tmp_path):
    assert json.loads(cli("rerun", "seed=7", runs[1].id, "-c", "job", "--json").out)["seed"] == 7
    (exported := tmp_path / "a=b.json").write_text(cli("export", "--json").out)
    assert len(json.loads(cli("import", f"store={tmp_path}/other", exported, "--json").out)) == 2


def test_list_shows_what_it_sorts_by_and_says_why_nothing_matches(cli, runs):
    assert cli("list", "--sort", "model.experts", "seed>1").out.split("\n")[0].split()[-5:-3] == [
        "seed",
        "model.experts",
    ]
    assert "model is one of tiny, tiny_moe" in cli("list", "model=tiyn").err
    assert "in the published results" in cli("list", "--published", "gpus<0").err


def test_compare_takes_any_filter_and_warns_of_a_run_on_both_sides(cli, runs):
    compared = json.loads(cli("compare", "tokens_per_s>1000", runs[0].id, "--json").out)
    assert compared["a_ids"] == [runs[0].id] and "on both sides" in compared["warnings"][0]


def test_a_sweeps_table_tells_its_points_apart(cli):
    heading, *rows = cli("plan", "-m", "model=llama31_8b", "hardware=h100", "gpus=1,8").out.splitlines()[-3:]
    assert heading.split()[0] == "gpus" and ["does not fit" in row for row in rows] == [True, False]
    heading, *rows = cli("run", "-m", "model=llama31_405b", "seed=7,8", status=1).out.splitlines()
    assert [row.split()[-4] for row in (heading, *rows)] == ["seed", "7", "8"]


@pytest.mark.parametrize(("terminal", "headings"), [(True, [True, False]), (False, [True])])
def test_a_terminal_gets_a_table_for_each_workload(cli, runs, monkeypatch, terminal, headings):
    served = result("workload=inference")
    Store().create(served.id).publish(served)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    lines = cli("list").out.splitlines()
    assert ["MFU" in line for line in lines if line.startswith("run ")] == headings
    assert ("workload=inference" in lines, len(lines)) == (terminal, 8 if terminal else 4)


def test_doctor_says_what_cannot_run_and_why(gpus):
    gpus("NVIDIA A100-SXM4-80GB", capability=80)
    checks = {check["name"]: check for check in harness_json("doctor", env=os.environ)["checks"]}
    assert [checks[name]["ok"] for name in ("GPU", "precision=bf16", "precision=fp8cs", "torch")] == [
        True,
        True,
        False,
        False,
    ]
    assert "compute capability 8.0" in checks["precision=fp8cs"]["detail"]
