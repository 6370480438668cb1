import dataclasses
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.config.catalog import Catalog
from harness.config.compose import compose_jobs, compose_spec
from harness.config.spec import Spec, from_dict
from tests.support.specs import refusal, spec

H100 = "NVIDIA H100 80GB HBM3"


def test_defaults_suit_a_cpu():
    chosen = spec()
    assert (chosen.device, chosen.model.name, chosen.precision.name, chosen.train.compile) == (
        "cpu",
        "tiny",
        "fp32",
        False,
    )


def test_defaults_suit_a_gpu_node(gpus):
    gpus(H100, H100)
    chosen = compose_spec(here=True)
    assert (chosen.device, chosen.gpus, chosen.hardware.name) == ("cuda", 2, "h100")
    assert (chosen.model.name, chosen.precision.name, chosen.train.compile) == ("llama32_1b", "bf16", True)


def test_defaults_follow_the_target_and_not_the_login_node():
    assert spec("hardware=gb300").train.seq_len == 8192


def test_a_spec_is_frozen_and_survives_json():
    chosen = spec("model=tiny_moe hardware=h100 env.A=1")
    assert from_dict(Spec, json.loads(json.dumps(chosen.to_dict()))) == chosen
    with pytest.raises(dataclasses.FrozenInstanceError):
        chosen.train.steps = 1


def test_every_shipped_file_composes():
    catalog = Catalog()
    for group, extra in {"model": ["hardware=gb300"], "precision": ["hardware=gb300"]}.items():
        names = [name for name in catalog.options(group) if name != "hf"]
        jobs = compose_jobs([f"{group}={','.join(names)}", *extra], here=False, sweep=True)
        assert [job.refusal for job in jobs] == [None] * len(names)


def test_aliases_take_the_name_that_results_are_filed_under():
    assert [spec(f"precision={name}").precision.name for name in ("fp8", "mxfp8")] == ["fp8cs", "fp8mx"]


def test_only_a_change_of_shape_makes_a_proxy():
    overrides = ["model.layers=2", "model.layers=1", "model.hidden=256", "model.bench_lr=0.1"]
    assert [spec(override).model.proxy for override in overrides] == [False, True, True, False]


def test_the_default_batch_is_the_same_on_few_ranks_and_grows_with_many():
    assert [spec(f"gpus={ranks}").train.global_batch for ranks in (1, 2, 8, 3, 64)] == [8, 8, 8, 12, 64]


def test_a_sweep_is_the_product_in_hydras_order():
    jobs = compose_jobs(["model=glob(tiny_m*)", "seed=range(1,3)", "label=a b,c"], here=False, sweep=True)
    assert [(job.spec.seed, job.spec.label) for job in jobs] == [(1, "a b"), (1, "c"), (2, "a b"), (2, "c")]


@settings(max_examples=15)
@given(st.text("aé 日,=()[]{}'\"\\:*#-", min_size=1, max_size=12).filter(lambda text: text[0] not in "'\""))
def test_text_works_as_typed(text):
    chosen = compose_spec([f"label={text}", f"env.NOTE={text}"])
    assert (chosen.label, chosen.env) == (text, {"NOTE": text})


@pytest.mark.parametrize("default", ["'a b'", '"a b"'])
def test_an_interpolation_may_hold_quotes(default):
    assert compose_spec([f"label=it's ${{oc.env:NOT_SET_HERE,{default}}}"]).label == "it's a b"


def test_a_stored_config_composes_to_itself_and_takes_overrides():
    stored = spec("model=tiny_moe model.layers=1 precision=nvfp4 env.A=1").to_dict() | {"label": r"${x} \${y}"}
    assert compose_jobs([], here=True, base=stored)[0].config == stored
    changed = compose_jobs(["precision=bf16", "seed=7"], here=True, base=stored)[0].config
    assert changed == stored | {"precision": spec("precision=bf16").to_dict()["precision"], "seed": 7}


@pytest.fixture
def own(tmp_path):
    def write(name, text, encoding="utf-8"):
        path = tmp_path / "my conf" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding=encoding)
        return str(tmp_path / "my conf")

    return write


def test_users_own_models_and_recipes(own):
    own("model/wide.yaml", "defaults: [tiny, _self_]\r\nhidden: 256\r\n", encoding="utf-8-sig")
    recipe = "# @package _global_\ndefaults:\n  - override /model: wide\n"
    recipe += "model: {layers: 1}\ntrain: {steps: 7, seq_len: 64}\n"
    folder = own("recipe/mine.yaml", recipe)
    wide = compose_spec(["model=wide"], config_dir=folder).model
    assert (wide.name, wide.hidden, wide.proxy) == ("wide", 256, False)
    chosen = compose_spec(["recipe=mine_config", "device=cpu", "train.steps=9"], config_dir=folder)
    assert (chosen.recipe, chosen.train.steps, chosen.train.seq_len, chosen.model.proxy) == ("mine", 9, 64, True)


def test_a_users_file_replaces_ours(own):
    folder = own("model/tiny.yaml", "defaults: [llama32_1b, _self_]\nlayers: 5\n")
    assert [compose_spec(named, config_dir=folder).model.layers for named in (["model=tiny"], [])] == [5, 5]


def test_a_users_file_may_hold_hydras_own_settings(own):
    text = "# @package _global_\ndefaults: [override /hydra/job_logging: disabled]\n"
    folder = own("recipe/app.yaml", text + "hydra: {verbose: true, job: {env_copy: [NOT_SET_HERE]}}\nseed: 3\n")
    assert compose_spec(["recipe=app", "device=cpu"], config_dir=folder).seed == 3


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("model/bad.yaml", "defaults: [tiny, _self_]\nlayer: 2", "Did you mean model.layers?"),
        ("model/bad.yaml", "layers: 2", "does not set family, hidden"),
        ("model/bad.yaml", "layers: [1", "invalid YAML"),
        ("model/bad.yaml", "- 1", "model"),
        ("model/bad.yaml", "defaults: [bad]", "includes itself"),
        ("recipe/bad.yaml", "train: {steps: 3}", "@package _global_"),
    ],
)
def test_a_bad_file_is_explained(own, name, text, said):
    assert said in refusal(f"{name.split('/')[0]}=bad", config_dir=own(name, text))
