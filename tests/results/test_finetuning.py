"""Whatever reads a result keeps pretraining, SFT and LoRA apart."""

import dataclasses

import pytest

from harness.api.recipes import recipe_documents
from harness.cli.describe import print_result
from harness.config.errors import InputError
from harness.config.published import finetuning_rows, training_rows
from harness.diagnosis.case import Case
from harness.results.compare import compare
from harness.results.export import to_csv, to_json
from harness.results.finetuning import examples_file_method, finetuning_work
from harness.results.gate import judge as gate
from harness.results.matching import published_match
from harness.results.own_references import against_runs
from harness.results.pairing import pair_up
from harness.results.previous import previous_of
from harness.results.published import attach_published
from harness.results.reference import find_published, published_results
from harness.results.report import report_rows
from harness.results.suite_record import MeantJob
from harness.results.table import summary_rows
from harness.results.verdict import judge
from harness.results.work import job_of, repeats_among
from harness.session.naming import job_name
from tests.support.importing import read
from tests.support.made_up_finetuning import LORA, SFT, fine_tuned, recipe_spec

LLAMA_8B = ("model=llama31_8b", "precision=bf16", "hardware=h100", "gpus=8", "train.seq_len=4096")
WHOLE_PACKS = ("finetune.example_len=4096", "finetune.example_spread=0")
WEIGHT_FLOPS_8B, ATTENTION_FLOPS_8B = 45_027_950_592, 6 * 32 * 4096 * 4096


def _log(step_ms):
    line = " iteration {}/ 50 | elapsed time per iteration (ms): {} | global batch size: 32 | lm loss: 1.5E+00 |\n"
    return "".join(line.format(number, step_ms) for number in range(1, 21))


def _pretraining(run):
    config = {key: value for key, value in run.config.items() if key != "finetune"}
    return dataclasses.replace(run, workload="pretrain", config=config | {"workload": {"name": "pretrain"}})


def _from_a_file(number, path, digest, **settings):
    hashes = {"data_file_sha256": digest * 64, "data_sha256": str(number) * 64}
    return fine_tuned(number, 2600.0, data__path=path, finetune__example_len=None, method=hashes, **settings)


@pytest.mark.parametrize(("recipe", "published"), [(LORA, 2643), (SFT, 1638)])
def test_each_method_is_held_to_its_own_figure(recipe, published):
    good, slow = (judge(fine_tuned(0, published * share, recipe)) for share in (0.96, 0.94))
    assert (good.verdict, slow.verdict, good.reference.value) == ("pass", "fail", published)
    assert not any("attention" in said for said in good.reference.departures)


def test_pretraining_meets_no_fine_tuning_row():
    assert not {row["id"] for row in finetuning_rows()} & {row["id"] for row in training_rows()}
    for result in published_results():
        match = result.workload == "finetune" and published_match(_pretraining(result).config)
        assert not match or match.row in training_rows()
    at_pretrainings_length = fine_tuned(0, 2000.0, SFT, train__seq_len=8192)
    assert judge(_pretraining(at_pretrainings_length)).reference and not judge(at_pretrainings_length).reference


@pytest.mark.parametrize("other", [{"finetune__rank": 8}, {"finetune__targets": ["qkv", "out"]}])
def test_other_adapters_get_no_verdict_and_learn_why(other):
    judgement = judge(fine_tuned(0, 9000.0, **other))
    assert (judgement.verdict, judgement.share) == ("no_reference", None)
    assert "2,643 tokens/s per GPU, but it has finetune.rank=16 finetune.targets=[qkv]" in judgement.why


def test_recipes_have_only_like_figures_beside_them():
    listed = {each["recipe"]: each for each in recipe_documents(["workload=finetune"], None, print)}
    for row in finetuning_rows():
        if row["recipe"]:
            recipe = listed[row["recipe"]]
            assert (recipe["reference"], recipe["reference_layout"]) == (float(row["tokens_per_s_per_gpu"]), None)
    for name, why in (("1gpu", "12,473 tokens/s per GPU, but it adapts every"), ("8gpu", "unverified")):
        recipe = listed[f"llama3_8b_peft_{name}_h100_bf16"]
        assert recipe["reference"] is None and why in recipe["unlike_reference"]


def test_published_tflops_follow_from_the_stated_convention():
    weights = {"llama31_8b": WEIGHT_FLOPS_8B, "llama31_70b": 417_010_286_592}
    attention = {"llama31_8b": ATTENTION_FLOPS_8B, "llama31_70b": 6 * 80 * 8192 * 4096}
    for row in finetuning_rows():
        if (model := row["model"]) in weights:
            flops = weights[model] + attention[model] * row["convention"].endswith("causal")
            flops *= 2 / 3 if row["method"] == "lora" else 1
            tflops = flops * float(row["tokens_per_s_per_gpu"]) / 1e12
            assert tflops == pytest.approx(float(row["model_tflops_per_gpu"]), rel=0.007), row["id"]
    shown = find_published("published-lora-llama31_70b-fp8cs-8xh100")
    assert (shown.metrics["mfu"], shown.method["reported"]["tflops_per_gpu"]) == (None, 735)


def test_long_examples_are_the_first_thing_to_look_at():
    (row,) = report_rows([fine_tuned(0, 2400.0, length=3000.0)], [], judge)
    assert row.name == "llama31_70b fp8cs LoRA" and "3,000 tokens here" in row.look_at


def test_the_summary_has_the_method_the_three_rates_and_the_share(capsys):
    run = fine_tuned(0, 2643.0)
    attach_published(recipe_spec(LORA), run)
    print_result(run)
    shown = " ".join(capsys.readouterr().out.split())
    for said in (
        "LoRA, rank 16 on qkv, alpha 32", "trainable parameters 23,592,960", "21,144 in whole packs", "padding 20,721",
        "trained tokens/s 5,286", "efficiency 98.0%", "7 cut", "inside each example", "100.0%: pass",
    ):  # fmt: skip
        assert said in shown
    assert run.method["published"]["differences"] == {}
    cells = dict(zip(*summary_rows([run]), strict=True))
    assert (cells["method"], cells["packing efficiency"]) == ("lora", "98.0%")


def test_a_figure_with_no_micro_batch_has_no_difference_in_it():
    run = fine_tuned(0, 12_412.1, name := "llama3_8b_sft_8gpu_h100_bf16")
    attach_published(recipe_spec(name), run)
    assert (run.method["published"]["share"], run.method["published"]["differences"]) == (1, {})


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"finetune__method": "sft", "finetune__targets": []}, "finetune.method"),
        ({"finetune__rank": 64}, "finetune.rank"),
        ({"finetune__targets": ["qkv", "out"]}, "finetune.targets"),
        ({"finetune__example_len": 2048}, "finetune.example_len"),
        ({"finetune__example_spread": 0.1}, "finetune.example_spread"),
        ({"data__path": "a.jsonl", "finetune__example_len": None}, "data.path"),
        (None, "workload"),
    ],
)
def test_other_work_is_no_baseline(change, key):
    first = fine_tuned(0, 2600.0)
    second = fine_tuned(1, 1000.0, **change) if change else _pretraining(fine_tuned(1, 1000.0))
    comparison = compare(first, second)
    assert comparison.other_work == key and "differ in" in comparison.figures["last_loss_gap"].reason
    assert gate(pair_up([first], [second]), 0.05).regression is None
    assert previous_of(second, [first]) is None and against_runs([first])(second).verdict == "no_reference"


def test_the_same_work_is_gated_and_judged_on_any_gpu_count():
    first, second = fine_tuned(0, 2600.0), fine_tuned(1, 2000.0, finetune__alpha=64.0)
    assert gate(pair_up([first], [second]), 0.05).regression and previous_of(second, [first]) is first
    assert compare(first, second).figures["trained_speed_ratio"] == pytest.approx(2000 / 2600)
    assert against_runs([first])(fine_tuned(2, 2600.0, gpus=16)).verdict == "pass"


def test_settings_that_do_nothing_part_no_runs():
    plain, idle = fine_tuned(0, 1600.0, SFT), fine_tuned(1, 1600.0, SFT, finetune__rank=8, finetune__alpha=1.0)
    assert job_of(plain) == job_of(idle) and not compare(plain, idle).differences
    assert compare(plain, idle).figures["max_loss_gap"] == 0


def test_a_file_goes_by_its_content_whatever_the_seed(tmp_path):
    first, changed = _from_a_file(0, "a.jsonl", "a"), _from_a_file(2, "a.jsonl", "b")
    moved = _from_a_file(1, "b.jsonl", "a", seed=9, finetune__answer_share=0.5)
    other_field = _from_a_file(3, "a.jsonl", "a", finetune__answer_key="summary")
    assert repeats_among([first, moved, changed, other_field]) == [[first, moved], [changed], [other_field]]
    assert compare(first, other_field).other_work == "finetune.answer_key"
    (tmp_path / "abc").write_text("abc")
    assert examples_file_method(str(tmp_path / "abc"))["data_file_sha256"].startswith("ba7816bf8f01cfea")


def test_unverified_adapters_are_other_work():
    run = fine_tuned(0, 17_000.0, "llama3_8b_peft_8gpu_h100_bf16")
    for reference in ("published-lora-llama31_8b-bf16-8xh100", "published-lora-llama31_8b-bf16-1xh100"):
        assert compare(find_published(reference), run).other_work == "finetune.targets"


def test_a_recipe_turned_to_another_method_is_not_that_recipes_job():
    lora, sft = fine_tuned(0, 2600.0), fine_tuned(1, 1600.0, finetune__method="sft", finetune__targets=[])
    assert Case(lora).recipe and not Case(sft).recipe
    assert MeantJob(lora.config).counts(lora) and not MeantJob(lora.config).counts(sft)
    assert job_name(recipe_spec(LORA))[0] == "harness-llama31_70b-lora-8gpu-h100-fp8cs"


@pytest.mark.parametrize("export", [to_csv, to_json])
def test_an_export_comes_back_as_the_same_work(tmp_path, export):
    runs = [fine_tuned(0, 2600.0), fine_tuned(1, 1600.0, SFT), _from_a_file(2, "a", "1", finetune__targets=["a", "b"])]
    for run, back in zip(runs, read(tmp_path, export(runs)), strict=True):
        assert finetuning_work(back) == finetuning_work(run) and judge(back).share == judge(run).share
        assert all(back.metrics[key] == run.metrics[key] for key in ("trained_tokens_per_s", "examples_cut"))


def test_a_log_with_unknown_lengths_has_a_verdict_and_no_flops(tmp_path):
    (run,) = read(tmp_path, _log(6199), f"recipe={LORA}")
    assert (run.workload, run.metrics["params_trainable"], run.flags) == ("finetune", 23_592_960, [])
    assert run.config["finetune"] == {"method": "lora", "targets": ["qkv"], "rank": 16, "alpha": 32}
    assert all("examples' lengths" in run.missing[key] for key in ("flops_per_token", "model_tflops_per_gpu", "mfu"))
    assert judge(run).share == pytest.approx(1, abs=1e-3)
    assert any("examples are unknown" in said for said in judge(run).reference.departures)
    (too_fast,) = read(tmp_path, _log(619), f"recipe={LORA}")
    assert "above_peak" in too_fast.flags and judge(too_fast).verdict == "not_comparable"


def test_stated_lengths_give_the_methods_own_flops(tmp_path):
    def imported(*overrides):
        return read(tmp_path, _log(1400), *LLAMA_8B, *overrides)[0]

    lora = ("finetune.method=lora", "finetune.rank=16", "finetune.targets=[qkv]")
    adapters = 32 * 16 * (4096 + 6144)
    assert imported("finetune.method=sft", *WHOLE_PACKS).metrics["flops_per_token"] == pytest.approx(
        WEIGHT_FLOPS_8B + ATTENTION_FLOPS_8B, rel=1e-4
    )
    assert imported(*lora, *WHOLE_PACKS).metrics["flops_per_token"] == pytest.approx(
        WEIGHT_FLOPS_8B * 2 / 3 + 6 * adapters + ATTENTION_FLOPS_8B, rel=1e-4
    )
    vague = imported("workload=finetune", "finetune.method=lora", *WHOLE_PACKS)
    assert vague.missing["mfu"] == "set finetune.rank, finetune.targets" and judge(vague).verdict == "not_comparable"
    assert imported().workload == "pretrain" and "finetune" not in imported().config


def test_each_row_of_a_table_may_state_its_method(tmp_path):
    table = "workload,finetune.rank,rank,tokens_per_s\nLoRA,8,1,100\nsft,,2,100\nllama,,3,100\n"
    runs = read(tmp_path, table)
    assert [run.config.get("finetune") for run in runs] == [{"method": "lora", "rank": 8}, {"method": "sft"}, None]


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("workload=finetune", "needs finetune.method"),
        ("finetune.method=qlora", "needs finetune.method"),
        ("workload=pretrain finetune.method=sft", "is for workload=finetune"),
        ("workload=inference", "takes pretrain or finetune"),
        ("finetune.method=sft finetune.rank=8", "would do nothing"),
        ("finetune.method=lora finetune.targets=q_proj", "no GEMM named 'q_proj'"),
        ("finetune.method=lora finetune.rank=99999", "finetune.rank"),
        ("finetune.method=sft finetune.example_spread=2", "from 0 to 1"),
        ("finetune.method=sft finetune.example_len=2 train.seq_len=2e9", "at most 262,144"),
        ("recipe=qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx", "does not fine-tune"),
    ],
)
def test_an_import_refuses_what_it_cannot_file(tmp_path, overrides, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, _log(1400), *LLAMA_8B, *overrides.split())
