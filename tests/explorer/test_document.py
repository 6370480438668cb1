import json
import re

import pytest

from harness.cli.main import main
from harness.cli.sweep import print_sweep
from harness.config.compose import compose_spec
from harness.config.spec import BudgetSpec, Spec, from_dict
from harness.estimate.scaling import grown
from harness.estimate.throughput import project
from harness.explorer import page, series, shipped
from harness.explorer.document import build_document
from harness.explorer.glossary import METRICS
from harness.explorer.points import inference_points, training_points
from harness.explorer.runs import read_run
from harness.explorer.values import Shared, natural
from harness.results.store import Store
from tests.support.made_up_runs import (
    HOSTILE,
    imported,
    profiled,
    sample_results,
    served,
    served_requests,
    trained,
    write_store,
)
from tests.support.programs import ROOT

WEB = ROOT / "harness/explorer/web"


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    root, results = tmp_path_factory.mktemp("store"), sample_results()
    write_store(root, results)
    (root / "run-00001" / "steps.csv").write_bytes(b"step,time_s\n1,nan\n\xff\x00,\n2\n3,0.5,extra\n")
    return build_document(results, Store(root), BudgetSpec())


def points_of(find, *results):
    shared = Shared()
    return [point.row for point in find([read_run(result, shared) for result in results])]


def test_repeats_give_a_median_and_the_fastest_job_stands():
    repeats = [trained(seed, rate, seed=seed, label=str(seed)) for seed, rate in enumerate((90.0, 100.0, 140.0))]
    (point,) = points_of(training_points, *repeats, trained(5, 99.0, train__micro_batch=2))
    assert (point["rate"], point["range"], point["repeats"], point["jobs"]) == (100, [90, 140], 3, 2)


def test_other_work_is_never_pooled():
    others = [{"train__seq_len": 128}, {"torch": "9"}, {"provider": "A"}, {"flags": ["smoke"]}, {"flags": ["cpu"]}]
    points = points_of(training_points, trained(0), *(trained(1, **other) for other in others))
    assert [point["repeats"] for point in points] == [1] * 6
    assert [point["model"] for point in points].count("Llama 3.1 8B") == 4


def test_hugging_face_models_go_by_their_source():
    runs = [trained(0, model="hf", model__source=source) for source in ("org/small", "org/large")]
    assert [point["model"] for point in points_of(training_points, *runs)] == ["org/small", "org/large"]


def test_unusable_runs_are_in_no_comparison():
    interrupted = trained(0)
    interrupted.status = "interrupted"
    assert not points_of(training_points, interrupted, trained(1, flags=["above_peak"]), trained(2, -1.0))
    assert not points_of(inference_points, served(0, flags=["emulated"]))


def test_an_emulated_run_gives_its_loss_alone():
    emulated = trained(1, loss=1.05, precision="nvfp4", flags=["emulated"])
    _, point, other_batch = points_of(training_points, trained(0), emulated, trained(2, precision="x", seed=1))
    assert point["rate"] is None and "memory" not in point
    assert point["precisionGap"] == {"against": "bf16", "gap": pytest.approx(0.05)}
    assert other_batch["precisionGap"]["why"] == "the runs differ in seed"


def test_inference_takes_the_worst_tail_and_the_counted_lengths():
    short = served(2, flags=["short_output"])
    short.metrics |= {"output_len_mean": 9.2, "requests_failed": 1}
    cut, repeated = points_of(inference_points, served(0, 20, pace_ms=10), served(1, 20, pace_ms=20), short)
    assert (repeated["tpot"], repeated["tpot99"], cut["lengths"]) == (30, 60, "1000/9")


def test_an_imported_rate_sweep_is_one_curve_though_its_mean_lengths_differ():
    def run(rate, mean):
        metrics = {"output_tokens_per_s": 9.0, "input_len_mean": mean, "output_len_mean": mean / 5}
        return imported(f"at-{rate}", "inference", metrics, infer={"rate": rate})

    *curve, other = points_of(inference_points, run(1, 970), run(2, 1030), run(4, 1000), run(8, 2000))
    assert [(point["lengths"], point["curve"], point["rank"]) for point in curve] == [
        ("1000/200", 0, n) for n in range(3)
    ]
    assert (other["lengths"], other["curve"]) == ("2000/400", 1)


def test_a_concurrency_sweep_at_one_rate_is_a_curve_in_the_page_and_the_terminal(capsys):
    runs = [served_requests(cap, cap, [(100 * cap, 5)] * 40, infer__rate=5.0) for cap in (8, 16, 32)]
    assert [point["load"] for point in points_of(inference_points, *runs)] == [
        f"5 requests/s, at most {cap} at a time" for cap in (8, 16, 32)
    ]
    print_sweep(runs)
    assert "The highest concurrency that keeps 99% of requests within the limits is 16." in capsys.readouterr().out


def test_sweeps_that_differ_in_another_setting_are_named_by_it():
    runs = [served(n, infer__kv_cache=kind) for n, kind in enumerate(("auto", "fp8"))]
    assert [point["variant"] for point in points_of(inference_points, *runs)] == [
        "infer.kv_cache=auto",
        "infer.kv_cache=fp8",
    ]


def test_every_recipe_is_projected_at_its_own_size_as_plan_does(document):
    plans = {run["id"]: run for run in document["plans"]}
    assert all(f"plan-{name}-on-{spec.gpus}" in plans for name, spec in shipped.recipes().items())
    name = "qwen3_235b_a22b_pretrain_64gpu_gb300_nvfp4"
    rate = project(compose_spec([f"recipe={name}", "gpus=128"])).tokens_per_s_per_gpu
    assert plans[f"plan-{name}-on-128"]["metrics"]["tokens_per_s_per_gpu"] == pytest.approx(rate, rel=1e-5)
    assert any((gap["recipe"], gap["gpus"]) == (name, 32) and "ep=64" in gap["why"] for gap in document["unplanned"])


def test_projections_follow_the_planner_from_the_largest_size(document):
    (anchor,) = [point for point in document["training"] if point["run"] == "run-00011"]
    spec = from_dict(Spec, sample_results()[11].config)
    ratio = project(grown(spec, 4)).tokens_per_s_per_gpu / project(spec).tokens_per_s_per_gpu
    assert anchor["larger"][1][:2] == [256, pytest.approx(anchor["rate"] * min(ratio, 1), rel=1e-5)]
    projected = {point["run"] for point in document["training"] if point.get("larger")}
    assert not projected & {"run-00002", "run-00020", "run-00021"}  # a smaller size, emulated, a proxy
    assert any(name.startswith("published-gpt3_175b-bf16-2048xh100") for name in projected)
    assert not any("tpu" in name or "torchtitan" in name for name in projected)


def test_odd_results_and_damaged_series_are_kept_as_far_as_they_go(document):
    assert {result.id for result in sample_results()} <= {run["id"] for run in document["runs"]}
    assert dict(document["series"])["run-00001"]["steps"] == [[3], [0.5]]
    json.dumps(document, allow_nan=False)


def test_a_profile_adds_a_bounded_amount_to_the_page():
    result = profiled(trained(0), step_s=1 / 3, ranks=4096)
    result.metrics["heaviest_kernels"] = [{"name": "k" * 9999, "part": "gemm", "time_s": 0.1, "launches": 1}] * 99
    assert 2000 < len(json.dumps(series.series_of(result, None)["profile"])) < 5000
    shared = Shared()
    assert len(json.dumps(shared.sections[read_run(result, shared).row["method"]])) < 300


def test_thinning_keeps_the_spikes_and_the_ends():
    xs, ys = series.thinned(list(range(10_000)), [{777: 9.0, 5000: 0.0}.get(x, 1.0) for x in range(10_000)])
    assert len(xs) <= series.MAX_POINTS and {0, 777, 5000, 9999} <= set(xs) and (min(ys), max(ys)) == (0, 9)


def test_versions_sort_by_their_numbers():
    assert sorted(["torch 2.10", "torch 2.9", "torch 2.9.1"], key=natural) == ["torch 2.9", "torch 2.9.1", "torch 2.10"]


def test_labels_cannot_end_the_data(document):
    html = page.render_page(document)
    embedded = re.search(r'<script id="data" type="application/json">(.*?)</script>', html)[1]
    assert "<" not in embedded and HOSTILE in [run["label"] for run in json.loads(embedded)["runs"]]
    assert "default-src 'none'" in html[:600]


def test_every_script_ships_and_every_metric_has_its_method():
    assert sorted(page.SCRIPTS) == sorted(path.stem for path in WEB.glob("*.js"))
    assert not any(re.search(r"innerHTML|insertAdjacentHTML", path.read_text()) for path in WEB.glob("*.js"))
    sections = set(re.findall(r'id="method-(\w+)"', (WEB / "methods.html").read_text()))
    assert {metric.method for metric in METRICS.values()} == sections


def test_the_command_filters_and_takes_settings(store, tmp_path, capsys):
    strange = trained(2)
    strange.basis = "guessed"
    write_store(store, [trained(0), trained(1, precision="fp8cs"), strange])
    (store / "broken").mkdir()
    (tmp_path / "prices.csv").write_text("hardware,price\nh100,1.25\n")
    words = ["precision=bf16", f"budget.prices={tmp_path}/prices.csv", "budget.tokens=2T", "budget.save_cost_s=5"]
    assert main(["dashboard", *words, "--out", str(tmp_path / "page.html"), "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["runs"] == 1 and "skipped broken" in err and "skipped run-00002" in err
    html = (tmp_path / "page.html").read_text()
    assert all(part in html for part in ('"usd_per_gpu_hour":1.25', '"tokens":2000000000000', '"save_cost_s":5.0'))


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("budget.save_cost_s=nan", "above 0"),
        ("budget.gpu_hours_between_failures=0", "above 0"),
        ("budget.usd_per_gpu_hour=2", "budget.prices"),
        ("budget.tokens=many", "such as 15T"),
        ("budget.prices=absent.csv", "absent.csv"),
        ("--out=absent/page.html", "cannot write"),
    ],
)
def test_bad_input_is_named(word, said, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["dashboard", word]) == 2
    assert said in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
