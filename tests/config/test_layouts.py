import dataclasses
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.config.errors import InputError
from harness.config.pipeline import stages, uneven_layout
from harness.config.spec import ParallelSpec
from harness.config.validate_layout import check_layout, groups_past_nvlink, layout_problem
from harness.estimate.memory import refuse_if_state_cannot_fit, state_bytes_per_gpu
from tests.support.programs import run
from tests.support.specs import refusal, spec

MOE, DENSE = "model=qwen3_30b_a3b", "model=llama31_8b"


def laid_out(model, gpus, layers=None, **sizes):
    base = spec(f"backend=megatron hardware=h100 {model}")
    shape = dataclasses.replace(base.model, layers=layers or base.model.layers)
    return dataclasses.replace(base, gpus=gpus, model=shape, parallel=ParallelSpec(**{"fsdp": False} | sizes))


def refused(job):
    with pytest.raises(InputError) as caught:
        check_layout(job)
    return str(caught.value)


@pytest.mark.parametrize(
    ("model", "gpus", "sizes", "said"),
    [
        (
            MOE,
            4,
            {"pp": 2, "ep": 2, "etp": 2},
            "pp=2 x ep=2 x etp=2 needs a multiple of 8 GPUs, but gpus=4. Try gpus=8",
        ),
        (MOE, 8, {"tp": 8}, "tp=8 does not divide model.kv_heads=4. Try parallel.tp=4"),
        (MOE, 6, {"ep": 3}, "ep=3 does not divide model.experts=128"),
        (MOE, 6, {"cp": 3}, "cp=3 x 2 cuts a sequence into 6 pieces"),
        (MOE, 2, {"vp": 2}, "needs pp above 1. Try parallel.vp=1"),
        (MOE, 2, {"pp": 2, "fsdp": True}, "fsdp=true does not go with pp=2"),
        (DENSE, 2, {"ep": 2}, "is dense. Try parallel.ep=1"),
        (DENSE, 2, {"pp": 2, "split": "Et*16|t*15L"}, "places 31 layers"),
        (DENSE, 4, {"pp": 4, "split": "Et*16|t*16L"}, "has 2 stages, but pp=4"),
        (DENSE, 2, {"pp": 2, "split": "uneven"}, "cannot read 'uneven'"),
        (DENSE, 2, {"pp": 2, "split": "Et*999999999|L"}, "repeats too often"),
    ],
)
def test_a_refusal_shows_the_arithmetic(model, gpus, sizes, said):
    assert said in refused(laid_out(model, gpus, **sizes))


def test_experts_and_attention_divide_the_same_ranks_apart():
    assert layout_problem(laid_out(MOE, 4, tp=4, ep=4)) is None


def test_layers_that_do_not_divide_are_offered_fewer_stages_or_another_split():
    assert re.search(r"46 layers .* pp=4 .* parallel.pp=2.* parallel.split=ends", refused(laid_out(MOE, 4, 46, pp=4)))
    assert "'parallel.split=Et*11|t*12|t*11|t*11L'" in refused(laid_out(MOE, 4, 45, pp=4))


SIZE = st.sampled_from([1, 1, 2, 3, 4, 8])


@given(st.integers(1, 64), st.fixed_dictionaries(dict.fromkeys(("tp", "pp", "vp", "cp", "ep", "etp"), SIZE)))
def test_every_layout_offered_is_valid(gpus, sizes):
    if not layout_problem(job := laid_out(MOE, gpus, **sizes)):
        return
    for way in refused(job).partition(" Try ")[2].split(", or "):
        changed = {"gpus": gpus} | sizes | dict(re.findall(r"(\w+)=([^ '.]+)", way))
        numbers = {key: value if key == "split" else int(value) for key, value in changed.items()}
        assert "every size at 1" in way or layout_problem(laid_out(MOE, **numbers)) is None


@given(st.integers(8, 100), st.integers(1, 8))
def test_an_uneven_layout_is_as_even_as_can_be(layers, pp):
    model = laid_out(MOE, pp, layers).model
    counts = [stage.count("t") for stage in stages(model, ParallelSpec(pp=pp, split=uneven_layout(model, pp)))]
    assert sum(counts) == layers and max(counts) - min(counts) <= 1


def test_a_batch_is_split_over_the_data_ranks_alone():
    job = "backend=megatron model=tiny model.layers=4 gpus=4 parallel.pp=2 parallel.vp=2"
    assert spec(job).micro_batches == 2
    said = refusal(*job.split(), "train.micro_batch=1", "train.global_batch=6")
    assert "micro_batch=1 x 2 data-parallel ranks x pp=2 (for vp=2) = 4. Try train.global_batch=8" in said


def test_a_group_that_leaves_its_nvlink_domain_is_named():
    assert list(groups_past_nvlink(laid_out(MOE, 16, ep=8))) == []
    assert list(groups_past_nvlink(laid_out(MOE, 16, ep=16))) == ["ep=16 spans 16 GPUs, and an NVLink domain holds 8"]


def test_state_is_known_before_launch():
    def state_gb(gpus, **sizes):
        job = dataclasses.replace(laid_out(DENSE, gpus, **sizes), megatron={"grad_reduce_in_fp32": False})
        return round(state_bytes_per_gpu(job) / 1e9, 1)

    assert (state_gb(1), state_gb(8, fsdp=True), state_gb(8, tp=8)) == (128.5, 16.1, 16.1)
    assert state_gb(8) == round(8.03 * (4 + 12 / 8), 1)  # only the optimizer is sharded
    assert state_gb(8, pp=8) == round((4 * 0.2181 + 0.5253) * 16, 1)  # four layers and the embedding
    with pytest.raises(InputError, match=r"has 80\.0 GiB"):
        refuse_if_state_cannot_fit(laid_out(DENSE, 1))


def test_experts_keep_all_their_optimizer_state_where_no_rank_has_a_copy():
    experts, others = 48 * 128 * 3 * 2048 * 768, 1.541e9
    expected = experts / 8 * 18 + others * (6 + 12 / 8)
    assert state_bytes_per_gpu(laid_out(MOE, 8, ep=8)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_we_accept_what_megatron_accepts_and_place_the_layers_alike():
    accepted, refused = run([sys.executable, "-m", "tests.support.megatron_layouts"]).stdout.split()[-2:]
    assert min(int(accepted), int(refused)) > 50


@pytest.mark.parametrize(
    ("model", "sizes", "said"),
    [
        (f"{MOE} precision=fp8block", {"etp": 4}, "/ 4 ranks to be a multiple of 128, but it is 192"),
        ("model=gpt_oss_120b", {"tp": 4, "cp": 4}, "must divide model.kv_heads=8"),
    ],
)
def test_a_layout_whose_shards_the_kernels_refuse_is_a_layout_problem(model, sizes, said):
    job = laid_out(model, 16, **sizes)
    assert said in layout_problem(job)
    with pytest.raises(InputError, match=r"Try parallel\.(etp|tp|cp)=2"):
        check_layout(job)
