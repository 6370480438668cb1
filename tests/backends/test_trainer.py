import copy
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from harness.backends import update
from harness.measure.cpu_bf16 import fast_bf16_products
from harness.measure.device import Device
from harness.models.decoder import Decoder
from tests.support.host_reads import HostReads
from tests.support.programs import require_program, run
from tests.support.specs import spec
from tests.support.training import QUICK, train, trainer_and_loader


def test_steps_are_plain_adamw_with_clipping():
    job = spec(f"{QUICK} train.micro_batch=2 train.clip_norm=0.5")
    trainer, loader = trainer_and_loader(job)
    plain = Decoder(job.model)
    plain.load_state_dict(copy.deepcopy(trainer.model.state_dict()))
    groups = [{"params": [p], "weight_decay": 0.1 if p.dim() == 2 else 0} for p in plain.parameters()]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.95), foreach=False)
    for _ in range(3):
        batch = loader.next()
        tokens = batch.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(plain.logits(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        torch.testing.assert_close(trainer.step(batch, 1e-3), (loss, norm), rtol=1e-4, atol=0)
    assert norm > 0.5


@pytest.mark.parametrize("overrides", ["precision=fp32", "precision=bf16", "precision=bf16 train.micro_batch=2"])
def test_the_update_in_one_pass_is_that_of_separate_operators(monkeypatch, overrides):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(Device, "kernels", lambda *_: fast_bf16_products())
    found = []
    for compiled in ("true", "false"):
        job = spec(f"model=tiny_moe {QUICK} train.clip_norm=0.5 train.compile={compiled} {overrides}")
        trainer, loader = trainer_and_loader(job)
        taken = [trainer.step(loader.next(), lr) for lr in (0.0, 1e-3)]
        found.append((taken, trainer.weights.parameters, trainer.optimizer.state_dict()["state"]))
        assert all(torch.equal(copy, master.bfloat16()) for master, copy in trainer.weights.copies.items())
        assert all(parameter.grad is None for parameter in [*trainer.model.parameters(), *trainer.weights.parameters])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(("passes", "dtype"), [(1, torch.bfloat16), (2, torch.float32)])
def test_a_compiled_job_widens_gradients_only_to_sum_them(monkeypatch, passes, dtype):
    seen = set()
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(
        update, "matrix_updater", lambda _: lambda master, gradient, *_: seen.add((len(master), gradient.dtype))
    )
    train(spec(f"precision=bf16 {QUICK} train.compile=true train.micro_batch=1 train.global_batch={passes}"), steps=2)
    assert {dtype for rows, dtype in seen if rows != 512} == {dtype}
    assert (512, torch.float32) in seen  # the tables sum their chunks and rows


@pytest.mark.parametrize("mode", ["interpret", pytest.param("compile", marks=pytest.mark.slow)])
def test_the_gpu_kernel_against_adamw(mode):
    run([sys.executable, "-m", "tests.support.adamw_kernel_cases", mode])


def test_updates_too_small_for_bf16_still_reach_the_fp32_masters():
    trainer, loader = trainer_and_loader(spec(f"precision=bf16 {QUICK}"))
    trainer.step(loader.next(), lr=1e-5)
    working, master = trainer.model.norm.weight, trainer.weights.parameters[-2]
    assert (working.dtype, master.dtype) == (torch.bfloat16, torch.float32)
    assert (working == 1).all() and (master != 1).all()


def mean_gradients(job):
    trainer, loader = trainer_and_loader(job)
    for _ in range(3):
        trainer.step(loader.next(), lr=0.0)
    return [trainer.optimizer.state[master]["exp_avg"] for master in trainer.weights.parameters]


def saved_bytes(job):
    trainer, loader = trainer_and_loader(job)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes) or x.detach(), lambda x: x):
        trainer.step(loader.next(), 0.0)
    return sum(sizes)


@pytest.mark.parametrize("model", ["tiny", "tiny_moe"])
def test_recomputation_saves_memory_and_changes_nothing(model):
    jobs = [spec(f"model={model} {QUICK} train.recompute={mode}") for mode in ("none", "selective", "full")]
    assert saved_bytes(jobs[0]) > saved_bytes(jobs[1]) > saved_bytes(jobs[2])
    assert torch.equal(train(jobs[0]), train(jobs[1])) and torch.equal(train(jobs[0]), train(jobs[2]))


@pytest.mark.parametrize("overrides", ["precision=bf16", "precision=fp8ds", "precision=nvfp4 train.routing=balanced"])
def test_a_step_reads_nothing_on_the_host(overrides):
    trainer, loader = trainer_and_loader(spec(f"model=tiny_moe {QUICK} {overrides}"))
    batch = loader.next()
    with HostReads() as reads:
        loss, _ = trainer.step(batch, 1e-3)
        assert reads.seen == []
        loss.item()
    assert len(reads.seen) == 1


@pytest.mark.parametrize(
    "overrides",
    [
        "model=tiny_moe",
        "model=tiny_moe model.top_k=1 model.norm_topk_prob=false",
        "model=tiny_moe precision=fp8ds train.recompute=full",
        "model=tiny_moe precision=fp8cs",
        "precision=bf16",
    ],
)
def test_all_blocks_share_one_whole_graph_and_nothing_recompiles(monkeypatch, overrides):
    torch._dynamo.reset()
    counter, real_compile = CompileCounterWithBackend("aot_eager"), torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, options, **flags: real_compile(function, backend=counter, **flags)
    )
    compiled = mean_gradients(spec(f"{overrides} {QUICK} train.compile=true"))
    assert counter.frame_count == 2 + 4 * ("fp8" in overrides)  # a block, the loss, and each shape of quantized weight
    # Weight by weight, since a lost gradient of the experts barely moves the norm of them all.
    for ours, eager in zip(compiled, mean_gradients(spec(f"{overrides} {QUICK}")), strict=True):
        assert (ours - eager).norm() / eager.norm() < (0.2 if "precision" in overrides else 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("overrides", "products"), [("model=tiny_moe", 0), ("precision=fp8cs", 48)])
def test_inductor_gives_the_eager_losses_and_its_products_are_seen(overrides, products):
    require_program("g++")
    torch._dynamo.reset()
    job = spec(f"{overrides} {QUICK} train.compile=true")
    torch.testing.assert_close(train(job), train(spec(f"{overrides} {QUICK}")), rtol=2e-2 if products else 1e-4, atol=0)
    trainer, loader = trainer_and_loader(job)
    trainer.step(loader.next(), 1e-3)
    assert trainer.observe(loader.next())[0]["quantized_gemms"] == products
