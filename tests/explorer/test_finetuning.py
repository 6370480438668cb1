"""Fine-tuning on the dashboard, in a real Chromium."""

import json

import pytest

from harness.config.spec import BudgetSpec
from harness.explorer.shipped import recipes
from tests.explorer.test_browser import browser as browser
from tests.support.browser import Explorer
from tests.support.made_up_finetuning import LORA, SFT, fine_tuned
from tests.support.made_up_runs import HOSTILE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    runs = [fine_tuned(0, 2600.0), fine_tuned(1, 99_000.0, SFT), fine_tuned(2, 2000.0, finetune__targets=[HOSTILE])]
    explorer = Explorer(browser, tmp_path_factory.mktemp("finetuning"), runs, BudgetSpec())
    yield explorer
    assert not explorer.problems and not explorer.page.evaluate("window.hacked")


@pytest.fixture(scope="module")
def document(page):
    return json.loads(page.text("#data"))


def test_no_chart_or_projection_holds_fine_tuning(document):
    workloads = {run["id"]: run["workload"] for run in (*document["runs"], *document["plans"])}
    assert {workloads[point["run"]] for point in document["training"]} == {"pretrain", "goodput"}
    assert not [gap for gap in document["unplanned"] if recipes()[gap["recipe"]].fine_tunes]


def test_runs_recipes_and_published_figures_are_found_from_the_training_tab(page):
    page.open("training")
    page.click("#to-finetuning")
    page.type("#q", "lora 70b h100 fp8cs")
    listed = page.text("main table")
    assert all(name in listed for name in ("run-00000", f"plan-{LORA}", "published-lora-llama31_70b-fp8cs-8xh100"))
    assert "run-00001" not in listed and "98.4%" in listed and "5,200 trained tokens/s" in listed


def test_a_runs_page_has_the_method_and_the_new_metrics(page):
    page.open("run", id="run-00000")
    tiles = page.text(".tiles")
    assert "LoRA, rank 16 on qkv" in page.text("main")
    assert all(said in tiles for said in ("padding20,384", "efficiency98%", "cut7", "Trainable parameters23.6M"))
    page.open("run", id="run-00002")


@pytest.mark.parametrize(
    ("start", "words"),
    [
        ("published-lora-llama31_70b-fp8cs-8xh100", f"recipe={LORA}"),
        ("published-sft-llama31_70b-fp8cs-32xh100", f"recipe={SFT}"),
        ("published-lora-qwen25_7b", "workload=finetune finetune.method=lora finetune.example_len=4096"),
    ],
)
def test_a_published_figure_offers_a_job_of_its_own_method(page, document, start, words):
    page.open("run", id=next(run["id"] for run in document["runs"] if run["id"].startswith(start)))
    assert words in page.text("#repeat") and "reported.tflops_per_gpu" in page.text("main")
