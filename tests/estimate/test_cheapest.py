"""The search for the cheapest job, against one that counts every job, and the bounds that let it skip most."""

import functools
import itertools
import math
import random
from dataclasses import replace

import pytest

from harness.config.validate_layout import batch_multiple, layout_problem
from harness.estimate.cheapest import Offer, choose, gpu_counts, most_batch
from harness.estimate.fastest_layout import Shape, Space
from harness.estimate.layouts import (
    MICRO_BATCHES,
    data_layouts,
    megatron_sizes,
    pipeline_splits,
    refusal_of,
    with_train,
)
from harness.estimate.memory import memory_plan
from harness.estimate.plan import training_outlook
from harness.estimate.search import _megatron_layouts
from tests.support.specs import spec

RECOMPUTE = ("none", "selective", "full")
SMALL = "budget.tokens=1T budget.max_batch_tokens=25k train.seq_len=4096 hardware.memory_gb=24 model.layers=4"
OFFERS = {
    "dense": (
        (f"model=llama31_8b hardware=h100 {SMALL}", 4.0),
        (f"model=llama31_8b hardware=b200 backend=megatron precision=fp8mx {SMALL}", 16.0),
    ),
    "moe": ((f"model=qwen3_30b_a3b hardware=gb200 backend=megatron {SMALL}", 9.0),),
}


@pytest.fixture(autouse=True)
def few_gpus(monkeypatch):
    monkeypatch.setattr("harness.estimate.cheapest.MOST_GPUS", 8)


def bill_of(job, price):
    outlook = training_outlook(job, price)
    return outlook["cost_usd_after_failures"], outlook["days_to_train_after_failures"]


@functools.cache
def every_bill(case):
    """The dollars and days of every job that is valid and fits, by its hardware and GPUs."""
    bills = []
    for overrides, price in OFFERS[case]:
        for gpus in gpu_counts(spec(overrides), ()):
            sized = replace(spec(overrides), gpus=gpus)
            layouts = _megatron_layouts(sized) if sized.backend.name == "megatron" else data_layouts(sized)
            for layout, size, recompute in itertools.product(layouts, MICRO_BATCHES, RECOMPUTE):
                job = with_train(replace(sized, parallel=layout), micro_batch=size, recompute=recompute)
                batch = 25_000 // 4096 // batch_multiple(job) * batch_multiple(job)
                job = with_train(job, global_batch=batch)
                if batch and memory_plan(job).verdict != "does not fit" and not refusal_of(job):
                    bills.append((*bill_of(job, price), job.hardware.name, gpus))
    return bills


@pytest.mark.parametrize("case", OFFERS)
@pytest.mark.parametrize("seed", range(8))
def test_it_agrees_with_counting_every_job(case, seed):
    bills, draw = every_bill(case), random.Random(seed)
    least_usd, least_days = (min(bill[place] for bill in bills) for place in (0, 1))
    usd = least_usd * draw.uniform(0.9, 1.4) if seed % 4 != 0 else None
    days = least_days * draw.uniform(0.6, 4) if seed % 4 != 1 else None
    jobs = [(spec(overrides), price) for overrides, price in OFFERS[case]]
    prices = {job.hardware.name: price for job, price in jobs}
    offers = [Offer(replace(job, budget=replace(job.budget, usd=usd, days=days)), price) for job, price in jobs]
    found = {}
    for role, job in choose(offers, (), 3):
        found.setdefault(role, []).append(bill_of(job, prices[job.hardware.name]))

    usd, days = usd or math.inf, days or math.inf
    if within := sorted(bill for bill in bills if bill[0] <= usd and bill[1] <= days):
        kinds = {}
        for bill in within:
            kinds.setdefault(bill[2] if len(offers) > 1 else bill[3], bill[0])
        costs = [bill[0] for bill in found["cheapest"] + found.get("runner-up", [])]
        assert costs == pytest.approx(list(kinds.values())[:3], rel=1e-9)
        if days == math.inf:
            assert found.get("fastest", found["cheapest"])[0][1] == pytest.approx(min(bill[1] for bill in within))
        return

    def excess(bill):
        return max(bill[0] / usd, 1) * max(bill[1] / days, 1)

    assert "cheapest" not in found and excess(found["nearest"][0]) == pytest.approx(min(map(excess, bills)))
    if max(usd, days) < math.inf and (in_time := [bill[0] for bill in bills if bill[1] <= days]):
        assert found.get("cheapest in time", found["nearest"])[0][0] == pytest.approx(min(in_time))


@pytest.mark.parametrize(
    "overrides",
    [
        "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx",
        "model=deepseek_v3 hardware=h100 backend=megatron precision=fp8cs",
        "model=gpt_oss_120b hardware=b200 backend=megatron",
        "model=qwen3_next_80b_a3b hardware=gb200 backend=megatron",
        "model=llama32_1b hardware=h100 backend=megatron",
    ],
)
def test_no_bound_is_above_what_it_bounds(overrides):
    draw, space, checked = random.Random(overrides), Space(spec(overrides), ()), 0
    while checked < 30:
        sized = replace(space.spec, gpus=draw.choice((8, 24, 64, 256, 1536)))
        sizes = {name: draw.choice(options) for name, options in megatron_sizes(sized).items()}
        vp, split = draw.choice(list(pipeline_splits(sized, sizes["pp"])))
        layout = replace(sized.parallel, **sizes, vp=vp, split=split, fsdp=sizes["pp"] == 1 and draw.random() < 0.5)
        if layout_problem(job := replace(sized, parallel=layout)):
            continue
        shape = Shape(layout.tp, layout.cp, layout.ep, layout.etp, draw.choice(MICRO_BATCHES), draw.choice(RECOMPUTE))
        job = with_train(job, micro_batch=shape.micro_batch, recompute=shape.recompute)
        job = with_train(job, global_batch=batch_multiple(job) * draw.choice((1, 3, 64)))
        passes, checked = job.micro_batches, checked + 1
        family = space.floor_of(shape._replace(tp=1, cp=1, recompute="none"))
        before = space.pipeline_floor(shape, layout, passes)
        pace = space.pace(shape, job)
        narrower = space.floor_of(shape._replace(tp=max(shape.tp // 2, 1), cp=1))
        assert space.floor <= family <= narrower <= space.floor_of(shape) <= before <= pace
        larger = with_train(replace(job, gpus=2 * job.gpus), global_batch=4 * job.train.global_batch)
        assert space.pipeline_floor(shape, layout, 2 * passes) <= space.pace(shape, larger)
        assert space.least_bytes(shape, job.gpus, layout.pp, layout.fsdp, passes) <= memory_plan(job).total


def test_gpu_counts_are_whole_nodes_that_suit_what_is_fixed(monkeypatch):
    monkeypatch.setattr("harness.estimate.cheapest.MOST_GPUS", 100)
    job = spec("hardware=h100 model=llama31_70b backend=megatron gpus=5 parallel.pp=5 train.global_batch=7")
    assert gpu_counts(job, {"gpus"}) == [5]
    assert gpu_counts(job, ()) == [1, 2, 4, 5, 8, 16, 24, 32, 48, 64, 96]
    assert {40, 80} <= set(gpu_counts(job, {"parallel.pp"})) and 56 in gpu_counts(job, {"train.global_batch"})


def test_a_recipe_keeps_its_batch_on_fewer_gpus_and_grows_it_to_a_limit():
    job = spec("recipe=qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx")
    own, limit = job.train.global_batch, 2**24 // job.train.seq_len
    assert [most_batch(job, (), gpus) for gpus in (4, 8, 16, 4096)] == [own, own, 2 * own, limit]
    assert most_batch(job, {"train.global_batch"}, 4096) == own
