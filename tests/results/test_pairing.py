import json

import pytest

from harness.cli.main import main
from harness.results.compare import compare, compare_groups
from harness.results.gate import judge
from harness.results.pairing import pair_up
from harness.results.record import Result
from harness.results.store import Store
from tests.support.specs import spec

TRAINING, SERVING = "hardware=h100 gpus=8", "hardware=h100 workload=inference"


def run(rate, base=TRAINING, *, status="ok", flags=(), metrics=(), **settings):
    """`rate` is per GPU, and `train__seq_len=8` sets train.seq_len."""
    config = spec(base).to_dict()
    for key, value in settings.items():
        group, _, name = key.partition("__")
        if isinstance(config.get(group), dict):
            config[group][name or "name"] = value
        else:
            config[group] = value
    made, name = Result.begin(config), "output_tokens_per_s" if base == SERVING else "tokens_per_s"
    made.metrics = {name: rate * config["gpus"], f"{name}_per_gpu": rate, **dict(metrics)}
    made.status, made.flags = status, list(flags)
    return made


def imported(rate, *, metrics=(), **config):
    made = Result.begin({"workload": {"name": "inference" if "infer" in config else "pretrain"}, **config})
    made.basis, made.metrics = "imported", {"tokens_per_s_per_gpu": rate, "output_tokens_per_s": rate, **dict(metrics)}
    return made


def verdicts(first, second):
    return judge(pair_up(first, second), 0.05).verdicts


@pytest.fixture
def gate(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(first, second, *options):
        for label, runs in (("old", first), ("new", second)):
            for each in runs:
                each.config["label"] = label
                Store().create(each.id).publish(each)
        status = main(["compare", "label=old", "label=new", *(options or ("--fail-below", "5%"))])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in options else out + err

    return call


@pytest.mark.parametrize(
    ("base", "other"),
    [
        (TRAINING, {"model": "small"}),
        (TRAINING, {"model__layers": 2}),
        (TRAINING, {"train__seq_len": 64}),
        (SERVING, {"infer__concurrency": 64}),
        (SERVING, {"infer__output_len": 16}),
        (SERVING, {"infer__rate": 2.0}),
    ],
)
def test_a_fast_run_of_other_work_hides_no_regression_and_is_named(gate, base, other):
    stranger = run(900, base, **other)
    status, said = gate([run(100, base)], [run(80, base), stranger])
    assert status == 3 and "0.80x" in said and f"no partner  B's {stranger.id}" in said


@pytest.mark.parametrize(
    "how", [{"precision": "fp8cs"}, {"gpus": 16}, {"backend": "te"}, {"hardware": "b200"}, {"train__global_batch": 64}]
)
def test_jobs_that_share_their_work_meet_their_own_kind_and_are_never_averaged(how):
    old, new = [run(100), run(200, **how)], [run(160, **how), run(100), run(100, seed=1)]
    pairs = pair_up(old, new).pairs
    assert [(pair.baselines, pair.others) for pair in pairs] == [([old[1]], new[:1]), ([old[0]], new[1:])]
    assert verdicts(old, new) == ["regression", "pass"] and verdicts(old[:1], new) == ["pass", "pass"]
    assert "not repeats" in compare_groups(old, new[:1]).figures["speed_ratio"].reason


def test_the_document_has_each_pair_and_leads_with_the_worst(gate):
    old = [run(100), run(50, model="large"), run(7, model="dropped")]
    new = [run(101), run(40, model="large")]
    status, document = gate(old, new, "--fail-below", "5%", "--json")
    assert (status, document["regression"], document["metrics"]["speed_ratio"]) == (3, True, 0.8)
    assert (document["b"]["id"], len(document["a_ids"])) == (new[1].id, 3)
    by_run = {pair["b_ids"][0]: pair["verdict"] for pair in document["pairs"]}
    assert by_run == {new[0].id: "pass", new[1].id: "regression"}
    assert [(each["id"], each["side"]) for each in document["unpartnered"]] == [(old[2].id, "a")]


def test_several_pairs_are_each_printed_with_a_verdict(gate):
    status, said = gate(*([run(100), run(rate, train__seq_len=64)] for rate in (500, 499)))
    assert status == 0 and said.count("pass") == 2 and "train.seq_len=64" in said


def test_groups_with_no_pair_are_bad_input_even_without_a_gate(gate):
    status, said = gate([run(100)], [run(100, model="b"), run(100, model="c")], "--store", str(Store().root))
    assert status == 2 and "model.name=llama32_1b" in said


def test_different_work_is_shown_but_gets_no_verdict(gate, capsys):
    status, said = gate([run(100, train__seq_len=8192)], [run(300, gpus=1, train__seq_len=1024)])
    assert status == 2 and "different work: they differ in train.seq_len" in said
    assert main(["compare", "label=old", "label=new"]) == 0 and "no verdict" in capsys.readouterr().out


def test_unequal_gpu_counts_are_judged_per_gpu_and_what_is_unknown_is_named(gate):
    named = {"model": {"name": "m"}, "hardware": {"name": "h100"}, "precision": {"name": "bf16"}}
    large = imported(2000, gpus=64, train={"seq_len": 4096}, metrics={"tokens_per_s": 128_000}, **named)
    status, said = gate([large], [imported(1500, gpus=8, metrics={"tokens_per_s": 12_000}, **named)])
    assert status == 3 and "-25.0% per GPU" in said and "slower" not in said
    assert "unknown for B: train.seq_len, train.global_batch" in said and "unknown for A: train.global_batch" in said


def test_more_gpus_do_not_pass_for_more_speed():
    assert verdicts([run(100)], [run(80, gpus=64)]) == ["regression"]
    total_alone = run(80, gpus=64, metrics={"tokens_per_s_per_gpu": None})
    assert judge(pair_up([run(100)], [total_alone]), 0.05).regression is None


@pytest.mark.parametrize(("rate", "expected"), [(100, 2), (80, 3)])
def test_a_failed_run_never_passes_and_hides_no_regression(gate, rate, expected):
    failed = run(0, status="oom", model="large")
    status, said = gate([run(100)], [run(rate), failed])
    assert status == expected and f"{failed.id}: it ended as oom" in said


def test_a_pair_that_cannot_be_judged_leaves_the_gate_undecided():
    both = [run(100), run(100, precision="nvfp4", flags=["emulated"])]
    assert judge(pair_up(both, both), 0.05).regression is None


def test_a_fall_that_the_noise_can_explain_is_not_called_a_pass():
    assert verdicts([run(100), run(101)], [run(50), run(120)]) == ["within noise"]


def test_a_run_that_could_have_done_either_work_gets_no_partner():
    lengths, vague = [run(100, train__seq_len=length) for length in (1024, 8192)], imported(90, gpus=8)
    assert pair_up(lengths, [vague]).pairs == pair_up([vague], lengths).pairs == []
    assert verdicts(lengths[:1], [vague]) == ["regression"]


def test_served_work_goes_by_the_lengths_that_were_counted_where_the_asked_ones_do_not_hold():
    def replayed(length):
        return imported(100, infer={"served_model": "m", "concurrency": 8}, metrics={"output_len_mean": length})

    assert [
        len(pair.others) for pair in pair_up([replayed(200.0)], list(map(replayed, (203.0, 199.0, 900.0)))).pairs
    ] == [2]
    cut_short = run(100, SERVING, flags=["short_output"], metrics={"output_len_mean": 20})
    assert compare(run(100, SERVING), cut_short).other_work == "infer.output_len"


def test_a_model_is_known_by_its_name_else_its_shape_else_what_the_server_calls_it():
    assert compare(run(1), run(1, model="hf", model__source="/copy")).other_work is None
    first, second = (imported(1, infer={"served_model": name}) for name in "ab")
    assert compare(first, second).other_work == "infer.served_model"
    first.config["model"] = second.config["model"] = {"name": "m"}
    assert compare(first, second).other_work is None


def test_a_goodput_job_is_gated_on_its_goodput_too_and_its_faults_are_its_work():
    def recovering(goodput, **settings):
        return run(100, f"{TRAINING} workload=goodput", metrics={"goodput": goodput}, **settings)

    assert verdicts([recovering(0.9)], [recovering(0.5)]) == ["regression"]
    assert compare(recovering(0.9), recovering(0.5, faults=["kill@3"])).other_work == "faults"
