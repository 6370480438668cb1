"""`harness report`. The rates are made up, and the references are NVIDIA's published ones."""

import csv
import io
import json

import pytest

from harness.results.store import Store
from tests.support.browser import launch
from tests.support.made_up_runs import HOSTILE, imported, odd_results, served, trained
from tests.support.programs import require_program

LLAMA = ["model=llama31_8b", "precision=fp8cs", "hardware=h100", "gpus=8", "train.seq_len=8192"]
PUBLISHED = 14_451  # Megatron-Bridge's performance summary for 25.11: Llama 3 8B in FP8 on 8 H100s
BROKEN = ("no memory", "skipped_steps", "failed_requests")
FP8 = {"precision": "fp8cs", "precision__scaling": "current"}


def keep(*results):
    for result in results:
        Store().create(result.id).publish(result)


def rows(cli, *words, status=0):
    return json.loads(cli("report", "--json", *words, status=status).out)


def log_at(folder, share):
    step_ms = 1000 * 128 * 8192 / (8 * PUBLISHED * share)
    lines = (
        f" iteration {n}/ 50 | elapsed time per iteration (ms): {step_ms:.1f} | global batch size: 128 |\n"
        for n in range(1, 51)
    )
    (path := folder / f"{share}.log").write_text("".join(lines))
    return path


def test_imported_logs_pass_from_95_percent_of_their_reference(cli, tmp_path):
    for share in (1.0, 0.96, 0.94, 0.8):
        cli("import", log_at(tmp_path, share), *LLAMA, "label=accept")
    report = rows(cli, "label=accept", status=3)
    assert [row["verdict"] for row in report] == ["pass", "pass", "fail", "fail"]
    assert [row["share"] for row in report] == pytest.approx([1, 0.96, 0.94, 0.8], rel=1e-4)
    assert {row["reference"] for row in report} == {PUBLISHED} and "Megatron-Bridge" in report[0]["source"]
    assert [bool(row["look_at"]) for row in report] == [False, False, True, True]
    assert "FAIL: 2 pass, 2 fail" in cli("report", status=3).out
    assert len(rows(cli, "verdict=pass")) == len(json.loads(cli("list", "verdict=fail", "--json").out)) == 2
    assert "fail: 80.0% of 14,451" in cli("show", report[3]["id"]).out

    for table in (cli("list").out, cli("export", "--format=md").out):
        assert "verdict" in table and (table.count(" pass "), table.count(" fail ")) == (2, 2)
    cli("export", "--out", tmp_path / "runs.csv")
    assert [row["verdict"] for row in csv.DictReader((tmp_path / "runs.csv").open())][1:3] == ["pass", "fail"]
    copies = json.loads(cli("import", tmp_path / "runs.csv", f"store={tmp_path}/copy", "--json").out)
    assert not any("verdict" in copy["metrics"] for copy in copies)
    assert [row["share"] for row in rows(cli, f"store={tmp_path}/copy", status=3)] == [row["share"] for row in report]


def with_fields(result, **fields):
    vars(result).update(fields)
    return result


def qwen(rate=9000, **settings):
    moe = {"model": "qwen3_30b_a3b", "model__experts": 128, "train__seq_len": 4096, "train__routing": "balanced"}
    return trained(0, rate, **FP8 | moe | settings)


def of_a_log(**stated):
    config = {"model": "llama31_8b", "precision": "fp8cs", "hardware": "h100", "train": {"seq_len": 8192}} | stated
    return imported("log", "pretrain", {"tokens_per_s_per_gpu": 2e4}, **{k: v for k, v in config.items() if v})


@pytest.mark.parametrize(
    ("run", "verdict", "said"),
    [
        (lambda: trained(0, 0.95 * PUBLISHED + 0.1, **FP8), "pass", None),
        (lambda: trained(0, 0.95 * PUBLISHED - 0.1, **FP8), "fail", "global_batch: 8 here, 128 there"),
        (lambda: trained(0, 9000, flags=["unsteady", "throttled"], **FP8), "fail", "throttled"),
        (lambda: with_fields(trained(0, 2e4, **FP8), status="oom", error="no memory"), "fail", "no memory"),
        (lambda: with_fields(trained(0, 2e4, **FP8), status="interrupted"), "not_run", "its end"),
        (lambda: with_fields(trained(0, 2e4, **FP8), basis="rehearsed"), "not_comparable", "rehearsed"),
        (lambda: with_fields(trained(0, 2e4, **FP8), basis="projected"), "not_comparable", "projected"),
        *(
            (lambda flag=flag: trained(0, 2e4, flags=[flag], **FP8), "not_comparable", "")
            for flag in ("cpu", "emulated", "proxy", "smoke", "mixed_gpus", "above_peak", "few_steps")
        ),
        (lambda: trained(0, 2e4, precision__scaling="current"), "not_comparable", "not that of bf16"),
        (lambda: trained(0, 2e4, train__seq_len=2048, **FP8), "no_reference", "length"),
        (lambda: trained(0, 2e4, model__source="/mine", **FP8), "no_reference", "no figure is published"),
        (lambda: trained(0, 2e4, flags=["skipped_steps"], **FP8), "fail", "skipped_steps"),
        (lambda: served(0, flags=["failed_requests"]), "fail", "failed_requests"),
        (lambda: trained(0, 2e4, megatron__optimizer="sgd", **FP8), "not_comparable", "sgd"),
        (qwen, "pass", None),
        (lambda: qwen(train__routing="learned"), "not_comparable", "routing"),
        (lambda: qwen(megatron__moe_expert_capacity_factor=1.0), "not_comparable", "drops tokens"),
        (of_a_log, "pass", None),
        (lambda: of_a_log(hardware=None), "not_comparable", "does not state hardware"),
        (lambda: of_a_log(precision="fp8"), "not_comparable", "which FP8 recipe"),
        (lambda: served(0), "no_reference", ""),
    ],
)
def test_only_a_gpu_run_of_the_same_work_can_pass(cli, run, verdict, said):
    keep(run())
    (row,) = rows(cli, status=3 * (verdict in ("fail", "not_run")))
    assert row["verdict"] == verdict and (row["look_at"] is None if said is None else said in row["look_at"])
    assert (row["measured"] is None) == (verdict in ("not_run", "not_comparable") or said in BROKEN)
    assert (row["share"] is None) == (verdict not in ("pass", "fail") or said in BROKEN)


def test_a_log_that_ends_in_a_crash_did_not_run_and_one_that_went_on_did(cli, tmp_path):
    lines, crash = log_at(tmp_path, 1.0).read_text().splitlines(True), "RuntimeError: CUDA error: uncorrectable ECC\n"
    for place in (30, 50):
        (log := tmp_path / f"{place}.log").write_text("".join([*lines[:place], crash, *lines[place:]]))
        cli("import", log, *LLAMA)
    assert [row["verdict"] for row in rows(cli, status=3)] == ["pass", "not_run"]


def test_a_few_lines_are_judged_only_if_they_cover_five_steps(cli, tmp_path):
    lines = log_at(tmp_path, 1.0).read_text().splitlines(True)
    for name, kept in (("short", lines[:3]), ("sparse", lines[9::10])):
        (log := tmp_path / f"{name}.log").write_text("".join(kept))
        cli("import", log, *LLAMA)
    assert [(row["verdict"], row["flags"]) for row in rows(cli)] == [
        ("not_comparable", ["few_steps"]),
        ("pass", ["few_steps"]),
    ]


def test_the_headline_says_what_a_pass_leaves_unjudged(cli):
    keep(trained(0, 2e4, **FP8), bench(1, None))
    assert "PASS: 1 pass, 1 no_reference; a check of the fabric has no reference" in cli("report").out
    keep(trained(2, 2e4, flags=["mixed_gpus"], **FP8))
    assert "INCOMPLETE" in cli("report").out


def test_a_system_benchmark_that_lacks_a_rate_does_not_pass_on_the_others(cli):
    keep(bench(0, 470.0), bench(1, None), bench(2, 400.0))
    report = rows(cli, "--against", "run-00000", status=3)
    assert [(row["verdict"], row["measured"]) for row in report] == [("not_comparable", None), ("fail", 400)]


def test_a_report_that_is_handed_on_holds_no_secret(cli):
    old, new = ("hf_" + letter * 34 for letter in "ab")
    keep(trained(0, env__HF_TOKEN=old), trained(1, env__HF_TOKEN=new))
    keep(with_fields(trained(2), status="failed", error=f"401 for token {new}"))
    for name in ("html", "md", "csv", "json"):
        shown = cli("report", "--against", "run-00000", "--format", name, status=3).out
        assert "a" * 34 not in shown and "b" * 34 not in shown


def test_a_fail_never_reads_as_95_percent(cli):
    keep(trained(0, 0.95 * PUBLISHED - 0.1, **FP8))
    assert "94.9%  fail" in cli("report", status=3).out


def bench(number, all_reduce, **fields):
    run = with_fields(trained(number), workload="bench", **fields)
    run.config = {key: run.config[key] for key in ("hardware", "gpus", "label")} | {"workload": {"name": "bench"}}
    run.metrics = {"all_reduce_16gib_bus_gb_per_s": all_reduce, "nodes": 1, "matmul_tflops": 700.0}
    return run


def test_the_fabric_is_held_to_its_own_minimum_and_is_named_when_training_fails_too(cli):
    keep(bench(0, 460.0), bench(1, 459.0), bench(2, 480.0, flags=["straggler"]), bench(3, None), trained(4, 9e3, **FP8))
    *fabrics, training = rows(cli, "id!=run-00002", status=3)
    assert [(row["verdict"], row["minimum"]) for row in fabrics] == [
        ("pass", 460),
        ("fail", 460),
        ("no_reference", None),
    ]
    assert "run-00001" in training["look_at"]
    assert rows(cli, "run-00002", status=3)[0]["look_at"].startswith("straggler")


def test_ones_own_runs_are_the_reference_for_the_same_work_alone(cli):
    short = {"train__seq_len": 2048}
    keep(
        *(trained(0, 5000.0, label="old", **short), trained(1, 8000.0, label="old", train__micro_batch=4, **short)),
        *(served(2, label="old"), trained(3, 99e3, label="old", flags=["emulated"], **short)),
        *(trained(4, 4800.0, label="new", **short), trained(5, 4700.0, label="new", seed=1, gpus=16, **short)),
        *(served(6, pace_ms=11.0, label="new"), served(7, 16, label="new"), trained(8, label="new", hardware="h200")),
    )
    report = rows(cli, "label=new", "--against", "label=old", status=3)
    assert [(row["verdict"], row["reference_name"]) for row in report] == [
        ("pass", "run-00000"), ("fail", "run-00001"), ("fail", "run-00002"), *[("no_reference", None)] * 2,
    ]  # fmt: skip
    assert report[0]["share"] == 0.96 and "gpus: 16 here, 8 there" in report[1]["departures"]
    assert rows(cli, "run-00004", "--against", "previous")[0]["reference_name"] == "run-00000"
    assert "the very runs" in cli("report", "run-00004", "--against", "run-00004", status=2).err
    for words in (["label=new", "--against", "label=old,new"], ["--against", "label=old"]):
        assert rows(cli, *words, status=3) == report
    assert "--against: no matching runs" in cli("report", "--against", "label=olde", status=2).err


def test_a_report_of_nothing_does_not_pass_and_odd_results_do_not_stop_one(cli, tmp_path):
    assert "no runs" in cli("report", status=2).err
    keep(*odd_results(0))
    assert "no matching runs" in cli("report", "label=accept", status=2).err
    assert "prints to a PDF" in cli("report", "--out", tmp_path / "a.pdf", status=2).err
    assert "any of pass,fail" in cli("report", "verdict=passed", status=2).err
    for name in ("html", "md", "csv", "json"):
        assert "damaged" in cli("report", "--format", name, status=3).out
    assert "pass" not in {row["verdict"] for row in rows(cli, status=3)}
    assert "pass" not in {row["verdict"] for row in rows(cli, "--against", "previous", status=3)}


@pytest.fixture
def hostile(cli, tmp_path):
    """Writes a report whose every text from a user is markup and a formula."""
    passed = trained(0, 2e4, label=f"{HOSTILE}|[a](b)\x1b[2J\nx", **FP8)
    passed.system |= {"driver": HOSTILE, "ranks": [{"host": HOSTILE, "gpu": HOSTILE}]}
    keep(passed, with_fields(trained(1, suite=HOSTILE, suite_job=HOSTILE), status="failed", error=HOSTILE))

    def written(suffix):
        cli("report", "--out", tmp_path / f"report.{suffix}", status=3)
        return tmp_path / f"report.{suffix}"

    return written


def test_labels_stay_text_in_the_table_csv_markdown_and_json(cli, hostile):
    from markdown_it import MarkdownIt

    table = cli("report", status=3).out
    assert HOSTILE in table and "\x1b" not in table and len(table.splitlines()) == 5
    cells = [cell for row in csv.reader(io.StringIO(hostile("csv").read_text())) for cell in row]
    assert f"'{HOSTILE}" in cells and not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    tokens = MarkdownIt("commonmark").enable("table").parse(hostile("md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"} and not any(token.type == "html_block" for token in tokens)
    assert {HOSTILE, f"{HOSTILE}|[a](b) [2J x"} <= {child.content for child in inline}
    assert json.loads(hostile("json").read_text())[0]["look_at"] == HOSTILE


@pytest.mark.slow
def test_the_page_holds_the_evidence_as_text_and_prints(hostile):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = launch(playwright, require_program("chromium")).new_page()
        page.goto(hostile("html").as_uri())
        assert page.locator("script, img, b").count() == 0
        assert page.locator("h1").inner_text() == "FAIL: 1 pass, 1 fail"
        assert page.locator("h2").all_inner_texts() == [
            "Hardware", "Software", "Departures from the reference", "Sources", "Method",
        ]  # fmt: skip
        shown = page.locator("body").inner_text()
        assert all(part in shown for part in (f"driver {HOSTILE}", f"1 x {HOSTILE}", "performance-summary", "14,451"))
        assert page.pdf().startswith(b"%PDF")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
