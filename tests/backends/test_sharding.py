import json
import re

import pytest
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from harness.backends import make_trainer
from harness.estimate.memory import state_bytes_per_gpu
from harness.measure.device import Device
from tests.support.programs import run, torchrun
from tests.support.specs import spec
from tests.support.training import QUICK, train

UNEVEN = "model.vocab=509 model.tied_embeddings=true"
FIXED = "train.micro_batch=2"  # a tensor's scale is taken over one micro-batch


def assert_same_as_one_rank(ranks, cases):
    launched = run(torchrun(ranks, "-m", "tests.support.sharded_cases", *(f"{case} {QUICK}" for case in cases)))
    curves = json.loads(launched.stdout.splitlines()[-1])
    assert len(curves) == len(cases)
    for (overrides, curve), tolerance in zip(curves.items(), cases.values(), strict=True):
        alone = train(spec(re.sub(r"(parallel\.|train\.compile)\S+", "", overrides)))
        assert torch.tensor(curve).numpy() == pytest.approx(alone.numpy(), rel=tolerance), overrides


def test_two_ranks_give_the_losses_and_gradient_norms_of_one():
    cases = {
        f"model=tiny {UNEVEN} train.clip_norm=0.1": 1e-5,
        f"model=tiny {UNEVEN} train.clip_norm=0.1 train.micro_batch=2 train.compile=true": 1e-5,
        "model=tiny_moe train.recompute=full train.micro_batch=1": 1e-5,
        "model=tiny_moe train.routing=balanced parallel.fsdp=false train.micro_batch=2": 1e-5,
        "model=tiny precision=bf16 parallel.reshard_after_forward=false": 1e-3,
        f"model=tiny precision=fp8ds train.fused_wgrad=false {FIXED}": 5e-3,
        f"model=tiny workload=finetune finetune.example_len=20 {FIXED}": 1e-5,
        f"model=tiny_moe finetune.method=lora {UNEVEN} train.recompute=full {FIXED}": 1e-5,
        f"model=tiny finetune.method=lora precision=fp8cs parallel.fsdp=false {FIXED}": 2e-3,
        "model=tiny_moe finetune.method=lora precision=fp8mx train.micro_batch=4": 2e-3,
    }
    assert_same_as_one_rank(2, cases)


@pytest.mark.slow
def test_hsdp_on_four_ranks():
    assert_same_as_one_rank(4, {f"model=tiny_moe {UNEVEN} parallel.replicas=2 train.micro_batch=1": 1e-5})


@pytest.mark.parametrize("model", ["llama31_405b", "qwen3_235b_a22b"])
def test_a_rank_of_256_only_ever_makes_its_own_shard(model):
    class Sizes:
        elements = 0

        def fill(self, name, rows, first_row):
            self.elements += rows.numel()

    job, source = spec(f"model={model} gpus=256 precision=bf16"), Sizes()
    dist.init_process_group("fake", rank=17, world_size=256, store=FakeStore())
    try:
        device = Device()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("torch.nn.Module.to_empty", lambda module, device: module)  # the shard stays on meta
            make_trainer(job, device, source)
    finally:
        dist.destroy_process_group()
    assert 16 * source.elements == pytest.approx(state_bytes_per_gpu(job), rel=5e-3)
