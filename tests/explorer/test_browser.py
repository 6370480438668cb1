"""The page in a real Chromium. Two pages are loaded once, and the tests move between their views."""

import dataclasses
import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.config.compose import compose_spec
from harness.config.spec import BudgetSpec
from harness.estimate.cost import bill, goodput_at
from harness.estimate.plan import plan_metrics
from harness.explorer.glossary import METRICS
from harness.explorer.limits import add_trials
from harness.explorer.points import inference_points
from harness.explorer.runs import read_run
from harness.explorer.values import Shared
from harness.results.load_curves import curves_among, highest_within_limits, load_of
from harness.results.prices import price_for
from tests.support.browser import Explorer, launch
from tests.support.made_up_runs import (
    HOSTILE,
    imported_trace,
    odd_results,
    profiled,
    sample_results,
    served,
    served_requests,
    trained,
    users_results,
    write_store,
)
from tests.support.programs import ROOT, harness_json, require_program, unavailable

pytestmark = pytest.mark.slow
QWEN = {"model": "Qwen3 235B-A22B", "system": "gb300"}
CPU_SWEEP = {"model": "tiny (CPU)", "by": "load"}
GPT3 = {"model": "GPT-3 175B", "gpus": 256, "precision": "bf16", "version": "NeMo dgxc v25.02", "by": "system"}


@pytest.fixture(scope="module")
def browser():
    path = require_program("chromium")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("playwright is not installed")
    with sync_playwright() as playwright:
        yield launch(playwright, path)


@pytest.fixture(scope="module")
def planned():
    job = ["model=llama31_8b", "hardware=h200", "gpus=512", "provider=AWS", "budget.tokens=2.5T"]
    return harness_json("plan", *job)["metrics"]


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    path = tmp_path_factory.mktemp("sheet") / "prices.csv"
    path.write_text(
        "provider,hardware,price,plan\nSteady,gb200,9,on-demand\nCheap,gb200,2,spot\nCheaper,gb200,1,spot\n"
    )
    return str(path)


@pytest.fixture(scope="module")
def pages(browser, planned, sheet, tmp_path_factory):
    like_plan = trained(60, planned["tokens_per_s_per_gpu"], hardware="h200", gpus=512, provider="AWS", torch="0")
    with_profiles = [
        profiled(trained(61, 5000.0, train__micro_batch=4), ranks=256),
        profiled(served(62, hardware="b200"), step_s=0.0008),
        imported_trace("a-trace", source="operators", ranks=1),
        prefill_alone := imported_trace("prefill-alone", "inference"),
    ]
    prefill_alone.metrics["step_breakdown_s"], prefill_alone.method["profile"]["notes"] = None, ["events were lost"]
    stores = {
        "empty": ([], BudgetSpec()),
        "full": ([*sample_results(), like_plan, *with_profiles, *users_results()], BudgetSpec(prices=sheet)),
    }
    return {name: Explorer(browser, tmp_path_factory.mktemp(name), *store) for name, store in stores.items()}


def _watched(explorer):
    yield explorer
    explorer.page.set_viewport_size({"width": 1280, "height": 900})
    explorer.page.evaluate("localStorage.setItem('harness.prices', '[]'); dispatchEvent(new Event('storage'))")
    seen = explorer.problems.copy()
    explorer.problems.clear()
    assert not seen


@pytest.fixture
def empty(pages):
    yield from _watched(pages["empty"])


@pytest.fixture
def full(pages):
    yield from _watched(pages["full"])


def test_gpt3_takes_1392_days_at_each_providers_price(empty):
    empty.open("training")
    for control, value in GPT3.items():
        empty.page.select_option(f"#{control}", str(value))
    empty.click("#view-result")
    assert "1,392 days" in empty.text("#chart-time")
    assert "published throughput at AWS's list price" in empty.text("#chart-cost")
    on_h100 = compose_spec(["hardware=h100"])
    for row in empty.rows("cost").values():
        price = price_for(dataclasses.replace(on_h100, provider=row["provider"])).usd_per_gpu_hour
        assert float(row["cost_usd"]) == pytest.approx(bill(15e12, 487.16, 256, price).cost_usd, rel=1e-12)
    empty.click("#failures")
    expected = bill(15e12, 487.16, 256, goodput=goodput_at(256, 50_700, 30, 600))
    assert empty.bars("time")[0] == pytest.approx(expected.days, rel=1e-12)
    empty.open("training", **GPT3 | {"by": "precision", "system": "h100"})
    median = price_for(on_h100).usd_per_gpu_hour
    assert empty.bars("cost")[0] == pytest.approx(bill(15e12, 487.16, 256, median).cost_usd, rel=1e-12)


@pytest.mark.parametrize(("failures", "suffix"), [("", ""), ("1", "_after_failures")])
def test_time_and_cost_equal_those_of_harness_plan(full, planned, failures, suffix):
    full.open("training", model="Llama 3.1 8B", gpus=512, version="PyTorch 0", tokens=2.5, failures=failures)
    assert full.bars("time") == [pytest.approx(planned[f"days_to_train{suffix}"], rel=1e-12)]
    assert full.bars("cost") == [pytest.approx(planned[f"cost_usd{suffix}"], rel=1e-12)]


def test_every_card_of_an_empty_store_opens_and_its_commands_are_valid(empty):
    commands = set()
    cases = ("summarization", "generation", "chat", "translation")
    for view, cards in (("training", ("precision", "version", "gpus")), ("inference", cases)):
        empty.open(view)
        for card in cards:
            empty.click(f"#card-{card}")
            assert empty.text(f"#card-{card}[aria-current] p") in empty.text("#finding")
            commands |= set("\n".join(empty.page.locator(".command code").all_text_contents()).splitlines())
    assert "usecase=translation" in empty.text("#measure") and "128 in / 128 out" in empty.text("#near")
    for command in commands:
        overrides = [word.split(",")[0] for word in shlex.split(command) if "=" in word]
        compose_spec(overrides)


def test_the_cards_prefer_own_runs(full):
    full.open("training")
    full.click("#card-precision")
    assert "Llama 3.1 8B" in full.text("#context") and full.focused() == "result"
    assert "1.30× as fast" in full.text("#finding") and "train.micro_batch" in full.text("#differences")  # noqa: RUF001
    assert full.bars("loss") == pytest.approx([1, 5]) and max(full.bars("speed")) == 13_130  # not the emulated run's
    assert full.bars("energy")[0] == pytest.approx(bill(15e12, 10_100, 8, power_w=600).energy_mwh)
    full.click("#card-version")
    assert full.bars("spread")[0] == pytest.approx(100 / 101, rel=1e-4)
    assert "PyTorch 2.11.0 · H100 trains 1.11" in full.text("#finding")
    assert full.bars("loss") == [pytest.approx(100 - 100 / 1.002, rel=1e-4)]
    full.click("#card-gpus")
    sizes = full.rows("efficiency")
    assert float(sizes["64 GPUs · H100 · PyTorch 2.11.0"]["scaling_efficiency"]) == pytest.approx(0.95)
    assert sizes["128 GPUs · H100 · PyTorch 2.11.0"]["basis"] == "projected"
    assert "from the measured figure at 64 GPUs" in full.text("#sources")


@pytest.mark.parametrize("view", ["training", "inference"])
def test_every_filter_draws(full, view):
    full.open(view, model="Llama 3.1 8B")
    for control in full.page.eval_on_selector_all("main select", "(all) => all.map((one) => one.id)")[::-1]:
        if control == full.page.input_value("#by"):
            full.page.select_option("#by", next(other for other in full.choices("by") if other != control))
        values = full.choices(control)
        for value in values if control == "by" else dict.fromkeys([values[0], values[-1]]):
            full.page.select_option(f"#{control}", value)
            full.page.evaluate("document.getElementById('view-result')?.click()")
            full.drawn()
            assert full.page.input_value(f"#{control}") == value and f"{control}=" in full.page.url


def test_a_link_without_data_gives_the_nearest_and_says_so(empty):
    empty.open("training", **GPT3 | {"gpus": 300, "tokens": "-1"})
    assert "nothing for 300 GPUs. Chosen instead: 256 GPUs" in empty.text("#nearest")
    assert "No shipped recipe" in empty.text("#unprojected") and empty.page.input_value("#tokens") == "15"
    empty.open("nowhere", model=HOSTILE, by="constructor", gpus="x", system="y", seq="z")
    empty.open("inference", lengths="a/", load="b", ttft="c")


def test_prices_apply_at_once_and_are_remembered_and_reset(empty):
    empty.open("training", model="Llama 3.1 70B", system="h100_96gb", gpus=256, by="precision")
    assert "No price yet" in empty.text("#chart-cost") and empty.bars("time")
    empty.click("#chart-cost")
    empty.page.fill("dialog input", "2")
    empty.drawn()
    expected = [pytest.approx(days * 24 * 256 * 2) for days in empty.bars("time")]
    assert empty.bars("cost") == expected
    empty.close_prices(lambda page: page.keyboard.press("Escape"))
    empty.page.reload()
    empty.drawn()
    assert empty.bars("cost") == expected
    empty.click("#edit-cost")
    empty.page.fill("dialog input", "-3")
    assert "above 0" in empty.text("dialog")
    empty.page.fill("dialog input", "3")
    empty.click("text=Reset all prices")
    empty.close_prices(lambda page: page.click("text=Done"))
    assert "No price yet" in empty.text("#chart-cost")


def test_latency_limits_apply_as_they_are_typed(full):
    full.open("inference", model="Llama 3.1 8B", lengths="1000/200")
    assert "H200 · PyTorch 2.11.0 · Concurrency 128" in full.text("#finding")
    full.type("#tpot", "40,5")
    assert "H200 · PyTorch 2.11.0 · Concurrency 32" in full.text("#finding") and "tpot=40.5" in full.page.url
    row = full.rows("token-cost")["H100 · PyTorch 2.11.0 · Concurrency 8"]
    assert float(row["usd_per_million_tokens"]) == pytest.approx(float(row["usd_per_gpu_hour"]) / 3600 * 2100)


def test_runs_sort_and_each_odd_one_has_a_page(full):
    full.open("runs")
    full.click("#sort-tokens_per_s_per_gpu")
    assert not [word for word in ("proxy", "emulated", "oom") if word in full.text("tbody tr")]
    full.page.focus("#q")
    full.page.keyboard.type("our cluster throttled")
    full.click("tbody a")
    charts = full.page.eval_on_selector_all(".plot", "(all) => all.map((one) => one.id.slice(6))")
    assert charts == ["timeline", "buckets", "steps", "run-loss", "power", "run-memory"]
    power, memory = (full.page.evaluate(f"document.getElementById('chart-{name}').data") for name in charts[-2:])
    assert (len(power), min(power[0]["y"]), max(power[0]["y"])) == (4, 590, 612)
    assert memory[1]["y"][0] == pytest.approx(6.61e10 / 2**30, rel=1e-4)
    assert "harness rerun run-00022" in full.text("#repeat") and "throttled" in full.text("#audit")
    assert full.download("#png-timeline").read_bytes().startswith(b"\x89PNG")
    full.page.go_back()
    assert full.page.input_value("#q") == "our cluster throttled"
    for name in [*(result.id for result in odd_results(50)), "run-00030", "absent"]:
        full.open("run", id=name)
    full.open("inference", model="Model not stated")
    assert "Of the whole server" in full.text("#panel-served")


def test_names_stay_text(full):
    full.open("run", id="imported-1")
    assert full.text("#label") == HOSTILE
    full.open("training", model=HOSTILE)
    assert HOSTILE[:40] in full.text("#chart-time")
    full.page.evaluate("Plotly.Fx.hover('chart-time', [{curveNumber: 0, pointNumber: 0}])")
    assert HOSTILE in full.text("#chart-time .hovertext")
    assert list(full.rows("time")) == [f"'{HOSTILE} · __proto__"]
    assert full.page.evaluate("[window.hacked, document.images.length]") == [None, 0]


def test_a_profiled_run_has_a_stacked_bar_a_rank(full):
    full.open("run", id="run-00061")
    data = full.page.evaluate("document.getElementById('chart-breakdown').data")
    assert [sum(own) for own in zip(*(part["x"] for part in data), strict=True)] == pytest.approx([800] * 32)
    assert float(full.rows("breakdown")["rank 255"]["gemm_s"]) == 0.48
    assert "32 of 256 ranks" in full.text("#panel-breakdown") and "Attention120.0 ms15.0%" in full.text("#parts")
    assert all(said in full.text("#profile") for said in ("613 TFLOP/s", "model's FLOP count", "explain run-00061"))
    assert HOSTILE in full.text("#kernels") and full.page.evaluate("document.images.length") == 0

    full.page.set_viewport_size({"width": 360, "height": 740})
    full.open("run", id="run-00062")
    assert "decode step takes 800.0 µs" in full.text("#parts") and "80.00 ms" in full.text("#prefill-parts")
    assert full.bars("prefill") == [40] and full.page.evaluate("document.documentElement.scrollWidth") == 360

    full.open("run", id="prefill-alone")
    assert full.page.locator(".plot").count() == 1 and "events were lost" in full.text("#profile .notice")
    full.open("run", id="a-trace")
    assert full.text("h1") == "Profiler trace" and "Heaviest operators" in full.text("#kernels")
    assert not [said for said in ("Not recorded", "not stated", "Repeat this run") if said in full.text("main")]


def test_help_links_each_metric_to_its_method(empty):
    empty.open("training")
    empty.click("#panel-time h3 a")
    assert "Total time to train" in empty.text("tr.picked")
    assert empty.page.locator("#glossary a").count() == len(METRICS)
    empty.page.press("tr.picked a", "Enter")
    assert empty.focused() == "method-budget"
    empty.click("#index a")
    assert empty.focused() == "abbreviations" and empty.text("#abbreviations dt") == "MFU"


def test_a_dark_phone_needs_no_sideways_scrolling(full):
    full.page.set_viewport_size({"width": 360, "height": 740})
    full.click("#theme")
    assert full.page.get_attribute("html", "data-theme") == "dark"
    for view in ("training", "inference", "runs", "run", "help"):
        full.open(view, id="run-00022")
        assert full.page.evaluate("document.documentElement.scrollWidth") == 360, view
    full.open("runs")
    full.page.evaluate("document.getElementById('sort-power_w').scrollIntoView()")
    left = full.page.evaluate("document.querySelector('.scroll').scrollLeft")
    full.page.evaluate("document.getElementById('sort-power_w').click()")
    assert left > 300 and full.page.evaluate("document.querySelector('.scroll').scrollLeft") >= left
    full.open("training", **GPT3)
    assert "$6.88/GPU-h" in full.text("#chart-cost") and "…" not in full.text("#chart-cost")


def test_a_number_is_read_as_it_was_meant_or_refused_with_a_message(empty):
    def price():
        return round(empty.bars("cost")[0] / empty.bars("time")[0] / 24 / 256, 4)

    empty.open("training", **GPT3 | {"by": "version", "system": "h100 @ AWS"})
    empty.click("#edit-cost")
    empty.page.keyboard.press("ArrowUp")
    assert price() == 6.88
    empty.type("dialog input", "3,50")
    assert price() == 3.5
    empty.close_prices()
    empty.click("#edit-cost")
    for typed, said in (("abc", "such as 3.50"), ("1,500", "Type 1500"), ("0", "from 0.0001")):
        empty.type("dialog input", typed)
        empty.page.keyboard.press("Enter")
        assert price() == 3.5 and said in empty.text("dialog[open] .problem")
    empty.close_prices(lambda page: page.go_back())
    assert "by=version" in empty.page.url
    empty.type("#tokens", "1,5")
    empty.page.keyboard.press("Enter")
    assert "1.5T tokens" in empty.text("#finding")
    empty.open("inference")
    empty.type("#ttft", "2,500")
    assert "Type 2500" in empty.text("#ttft-problem") and "ttft=2000" in empty.page.url


def test_the_page_names_the_load_that_the_terminal_does(full):
    full.open("inference", **CPU_SWEEP)
    assert full.page.input_value("#ttft") == "150" and "within the limits is 4." in full.text("#finding")
    assert full.page.locator("#sources td:nth-child(3)").all_text_contents() == ["Kept", "Kept", "Missed"]
    assert full.text("#panel-token-energy code").startswith(
        "harness run -m model=tiny usecase=chat infer.concurrency=1,4,16 "
    )
    full.type("#e2e", "100")
    assert "within the limits is 1." in full.text("#finding") and full.bars("e2e") == [50, 140, 500]
    full.type("#ttft", "20")
    assert full.text("#finding") == "No concurrency here keeps 99% of requests within the limits."
    full.open("inference", model="Qwen3 8B", by="load")
    assert "within the limits is 32. It serves 990" in full.text("#finding")
    full.open("inference", model="Llama 3.2 1B", lengths="64/64")
    assert "Missed" in full.text("#sources tr:has(.imported)") and full.text("#finding").startswith("No rate here")


@pytest.fixture(scope="module")
def judge(browser):
    page = browser.new_page()
    scripts = ((ROOT / f"harness/explorer/web/{name}.js").read_text() for name in ("dom", "format", "limits"))
    page.add_script_tag(content="const DATA = { inference: [], shareToKeep: 0.99 };" + "".join(scripts))
    return lambda *given: page.evaluate("([points, limits]) => highestKept(points, limits)?.load ?? null", given)


_LIMITS = st.tuples(
    st.sampled_from([10.0, 55.0, 200.0]), st.sampled_from([1.0, 5.5, 20.0]), st.sampled_from([None, 90.0, 160.0])
)
_SLOW = st.lists(st.tuples(st.sampled_from([5, 55, 100]), st.sampled_from([0.5, 5.5, 10])), max_size=5)
_ENDING = st.sampled_from([(0, "ok"), (0, "ok"), (0, "ok"), (1, "ok"), (2, "ok"), (0, "failed")])
_RUN = st.tuples(st.sampled_from([1, 4, 16]), st.sampled_from([3, 97, 200, 300]), _SLOW, _ENDING)


@given(st.lists(_RUN, min_size=1, max_size=5), _LIMITS, _LIMITS)
def test_the_page_and_the_terminal_agree_for_any_sweep_and_limits(judge, runs, ran_with, typed):
    def sweep(limits):
        settings = {
            f"infer__{name}_limit_ms": limit for name, limit in zip(("ttft", "tpot", "e2e"), limits, strict=True)
        }
        for number, (load, quick, slow, (failed, status)) in enumerate(runs):
            result = served_requests(number, load, [(5, 0.5)] * quick + slow, failed, seed=number, **settings)
            result.status = status
            yield result

    stored = list(sweep(ran_with))
    points = inference_points([read_run(result, Shared()) for result in stored])
    with tempfile.TemporaryDirectory() as folder:
        write_store(Path(folder), stored)
        add_trials(points, Path(folder).joinpath)
    for limits in (ran_with, typed):
        (curve,) = curves_among(sweep(limits))
        best = highest_within_limits(curve)
        assert judge([point.row for point in points], limits) == (best and str(load_of(best)))


def test_a_choice_is_never_replaced_in_silence(empty, full):
    empty.open("training")
    empty.choose(model=QWEN["model"], by="precision", system="gb300", gpus=64)
    assert empty.page.input_value("#system") == "gb300" and "64 GPUs · GB300" in empty.text("#context")
    empty.choose(model="DeepSeek-V3", system="b200", gpus=2048)
    assert empty.page.input_value("#gpus") == "2048" and "nothing for B200" in empty.text("#nearest")
    full.open("inference", **CPU_SWEEP)
    full.choose(by="model")
    assert full.text("#sources td").startswith("tiny (CPU)") and "Llama" not in full.text("#sources")


def test_a_cut_chart_keeps_own_and_named_results_and_says_so(full):
    full.open("training", model="Llama 3.1 8B", by="system", gpus=8, precision="*", version="*", seq=8192)
    rows = full.rows("cost")
    priced = [row for row in rows.values() if row["cost_usd"] and row["basis"] != "projected"]
    cheapest = min(priced, key=lambda row: float(row["cost_usd"]))
    assert cheapest["name"] in full.text("#finding") and cheapest["name"][:60] in full.text("#chart-cost")
    assert "imported" in full.text("#chart-cost") and "imported" in full.text("#sources")
    assert full.page.locator("#sources tbody tr").count() >= len(rows) > 24
    assert "results are drawn" in full.text("#panel-cost") and "results are drawn" in full.png_text("cost")


def test_a_typed_price_is_named_as_yours_and_moves_the_right_bars(empty):
    def edit(provider, typed):
        empty.click("#edit-cost")
        empty.type(f"dialog input[aria-label^='H100, {provider}']", typed)
        empty.close_prices()

    empty.open("training", **GPT3 | {"by": "precision", "system": "h100"})
    median = empty.bars("cost")[0]
    empty.page.evaluate("Plotly.Fx.hover('chart-cost', [{curveNumber: 0, pointNumber: 0}])")
    edit("Azure", "10")  # lower, and still above the median
    assert empty.bars("cost")[0] == median and not empty.page.locator(".hovertext").count()
    empty.open("training", **GPT3)
    assert "your price for Azure" in empty.png_text("cost") and "Azure's list" not in empty.text("#chart-cost")
    other = empty.page.context.new_page()
    other.goto(empty.page.url)
    edit("no provider", "1")
    other.click("#edit-cost")
    other.fill("dialog input[aria-label^='H100, AWS']", "2")
    other.close()
    empty.page.wait_for_selector("#chart-cost >> text=your price for AWS")
    paid = {row["provider"]: float(row["usd_per_gpu_hour"]) for row in empty.rows("cost").values()}
    assert (paid[""], paid["AWS"], paid["Azure"], paid["Lambda"]) == (1, 2, 10, 3.99)


def test_a_spot_price_counts_only_for_its_provider_as_in_plan(full, sheet):
    for provider, usd in ((None, 9), ("Cheap", 2)):
        full.open("training", model=QWEN["model"], by="precision", system=" @ ".join(filter(None, ["gb200", provider])))
        spec = dataclasses.replace(compose_spec(["hardware=gb200", f"budget.prices={sheet}"]), provider=provider)
        assert (
            {float(row["usd_per_gpu_hour"]) for row in full.rows("cost").values()}
            == {usd}
            == {price_for(spec).usd_per_gpu_hour}
        )
    assert "spot" in full.text("#panel-cost")


def test_a_conclusion_says_what_it_covers_and_what_is_doubtful(empty, full):
    empty.open("training", **QWEN, by="gpus", precision="bf16", version="Megatron-Bridge 25.11")
    assert "layout doubtful" in empty.text("#finding") and "least time of these" not in empty.text("#finding")
    empty.open("training", model=QWEN["model"], system="h100", by="precision", version="Megatron-Bridge 25.09")
    assert "drops tokens" in empty.text("#finding")
    full.open("training", model="Qwen3 8B", by="precision")
    assert "1.22× as fast" in full.text("#finding") and "differ" not in full.text("#finding")  # noqa: RUF001
    assert "fault" not in full.text("#panel-loss") and full.bars("loss") == pytest.approx([0.2])


def test_an_empty_store_answers_which_precision_and_size_for_qwen3_235b(empty):
    empty.open("training")
    empty.choose(model=QWEN["model"], by="gpus", system="gb300", precision="*")
    rows = {
        (row["precision"], int(row["gpus"])): row
        for row in empty.rows("time").values()
        if row["source"] == "harness plan"
    }
    assert {(name, gpus) for name in ("bf16", "fp8cs", "fp8mx", "nvfp4") for gpus in (64, 128, 256)} <= rows.keys()
    plan = plan_metrics(compose_spec(["recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_bf16", "budget.tokens=15T"]))
    days = [float(rows["bf16", 256][f"days_to_train{end}"]) for end in ("", "_low", "_high")]
    assert days == pytest.approx([plan["days_to_train"], *plan["days_to_train_band"]], rel=1e-5)
    assert "ep=64 needs a multiple of 64" in empty.text("#unprojected")
    empty.choose(by="precision", gpus=256)
    band = "band {:.3g} days to {:.3g} days".format(*plan["days_to_train_band"])
    hovers = empty.page.evaluate(
        "document.getElementById('chart-time').data.flatMap((trace) => trace.hovertext).join()"
    )
    assert all(band in text for text in (empty.text("#chart-time"), hovers, empty.text("#sources")))
    assert "the error bands rule out none" in empty.text("#finding")


def test_an_empty_store_answers_with_bounds_what_an_h100_serves(empty):
    empty.open("inference")
    for control, keys in (("lengths", "512"), ("precision", "BF16"), ("hardware", "H100"), ("load", "50")):
        empty.page.focus(f"#{control}")
        empty.page.keyboard.type(keys)
    empty.drawn()
    words = ["model=llama31_8b", "hardware=h100", "precision=bf16", "usecase=generation", "infer.concurrency=50"]
    plan = plan_metrics(compose_spec(words))
    assert shlex.split(empty.text("#measure code"))[:-1] == ["harness", "run", *words]
    for chart, bound in (("ttft", "ttft_ms"), ("tpot", "tpot_ms"), ("served", "output_tokens_per_s")):
        assert empty.bars(chart) == [pytest.approx(plan[f"{bound}_bound"], rel=1e-5)]
        assert "bound" in empty.text(f"#chart-{chart}")
    assert "at most" in empty.text("#finding") and "17,660" in empty.text("#near")
    empty.choose(model=QWEN["model"])
    assert "gpus=8 infer.concurrency=50" in empty.text("#measure code")


def test_runs_show_what_sets_them_apart_and_are_found_by_it(full):
    full.open("runs")
    for query, names in (("chat concurrency 1", ["run-00071"]), ("qwen3_8b inference", ["run-00132", "run-00108"])):
        full.type("#q", query)
        assert full.page.locator("tbody .id").all_text_contents() == names
    assert all(
        part in full.text("tbody tr") for part in ("1,000 in / 200 out", "Concurrency 32", "TTFT 320 ms", "990 output")
    )
    full.click("tbody a")
    assert full.page.evaluate("document.getElementById('chart-requests-ttft').data[0].y") == [320] * 96
    full.open("runs", q="goodput")
    assert "60% goodput" in full.text("tbody")
    full.open("runs", q="pass")
    verdicts = full.page.locator("tbody td:nth-last-child(2)").all_text_contents()
    assert verdicts and all(verdict.startswith("pass") and verdict.endswith("%") for verdict in verdicts)
    full.open("run", id="bench-1")
    assert full.page.evaluate("document.getElementById('chart-matmul_tflops').data[0].y") == [700, 710, 350, 700]


def test_the_users_place_is_kept(empty):
    empty.open("training", **GPT3)
    empty.page.focus("#gpus")
    empty.page.keyboard.type("512")
    empty.type("#tokens", "2")
    empty.click("#failures")
    empty.click("#edit-cost")
    empty.type("dialog input", "2")
    empty.close_prices()
    assert [empty.page.input_value(control) for control in ("#gpus", "#tokens")] == ["512", "2"]
    assert "256 GPUs" in empty.text("#context")
    empty.click("#view-result")
    assert "512 GPUs" in empty.text("#context") and empty.page.locator("#result").bounding_box()["y"] < 40
    empty.open("runs", q="llama", sort="mfu")
    empty.click("#next")
    assert empty.focused() == "scroll"
    link = empty.page.locator("tbody a").nth(30)
    link.focus()
    before = (empty.page.url, empty.page.evaluate("scrollY"), empty.focused())
    for back in (empty.page.go_back, lambda: empty.page.click("#all-runs")):
        empty.page.keyboard.press("Enter")
        assert empty.focused() == "main"
        back()
        empty.page.wait_for_selector("#q")
        assert (empty.page.url, empty.page.evaluate("scrollY"), empty.focused()) == before and before[1] > 0
