"""Megatron-Core with Transformer Engine's real Python layer. Run as `python -m ... NAME`, since nothing is undone."""

import contextlib
import dataclasses
import json
import math
import os
import sys
from unittest import mock

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from harness.backends import make_trainer
from harness.backends.megatron import load_megatron
from harness.measure.device import Device
from harness.models.lora import WithAdapters
from harness.models.weights import RandomWeights
from tests.support import te_stand_in
from tests.support.specs import spec
from tests.support.training import trainer_and_loader

LORA = "workload=finetune finetune.method=lora finetune.targets=[all] model=tiny train.seq_len=64 train.global_batch=4"


@contextlib.contextmanager
def as_rank(rank, ranks):
    from megatron.core import parallel_state

    dist.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    try:
        yield
    finally:
        parallel_state.destroy_model_parallel()
        dist.destroy_process_group()


def quantized_passes():
    """Forward and backward in each recipe. The stand-in has no optimizer kernels, so the update is left out."""
    from megatron.core import fp4_utils, fp8_utils

    from harness.precision.te_recipes import te_recipe

    os.environ["NVTE_MASKED_SOFTMAX_FUSION"] = "0"
    unfused = dict.fromkeys(("apply_rope_fusion", "moe_permute_fusion", "cross_entropy_loss_fusion"), False)
    small = "backend=megatron hardware=gb300 model=tiny_moe train.compile=false train.seq_len=128 train.global_batch=4"
    seen = {}
    for precision in ("bf16", "fp8cs", "fp8ds", "fp8block", "fp8mx", "nvfp4", "fp8cs precision.last_layers_bf16=1"):
        job = dataclasses.replace(
            spec(f"{small} precision={precision}"), megatron=unfused | {"attention_backend": "unfused"}
        )
        with as_rank(0, 1):
            trainer = make_trainer(job, Device(), RandomWeights(job.model, 0))
            trainer.optimizer.step = lambda: (True, 0.0, 0)
            batch = torch.randint(512, (1, 4, 129), generator=torch.Generator().manual_seed(0))
            loss, config = trainer.step(batch, 0.0)[0].item(), trainer.configs.model
            recipe = fp4_utils.get_fp4_recipe(config) if config.fp4 else config.fp8 and fp8_utils.get_fp8_recipe(config)
            ours = te_recipe(job.precision)
            same = not ours or (isinstance(recipe, type(ours)) and recipe.fp8_format == ours.fp8_format)
            seen[precision] = {
                "loss": loss,
                "same_recipe": same,
                "products": trainer.observe(batch)[0]["quantized_gemms"],
            }
    return seen


def adapters_under_way():
    """With B at zero, A and the adapters' inputs would have no gradient. Equal rows suit Megatron's order of them."""
    fill = WithAdapters.fill

    def fill_b_too(source, name, rows, first_row):
        fill(source, name, rows, first_row)
        if name.endswith("lora_b.weight"):
            rows.copy_(torch.linspace(-0.01, 0.02, rows.size(1)).expand_as(rows))

    return mock.patch.object(WithAdapters, "fill", fill_b_too)


def lora_passes():
    """One step of adapters on every GEMM, with their gradient's norm, and the worst error of a frozen weight."""
    unfused = {"apply_rope_fusion": False, "cross_entropy_loss_fusion": False}
    seen, exact = {}, {}
    for precision in ("bf16", "fp8ds", "fp8mx"):
        job = dataclasses.replace(
            spec(f"backend=megatron hardware=gb300 {LORA} precision={precision}"), megatron=unfused
        )
        with as_rank(0, 1), adapters_under_way():
            trainer, loader = trainer_and_loader(job)
            trainer.optimizer.step = lambda: (True, 0.0, 0)
            loss, weights = trainer.step(loader.next(), 0.0)[0].item(), dict(trainer.models[0].named_parameters())
            frozen = {name: _stored(each).float() for name, each in weights.items() if not each.requires_grad}
            exact = exact or frozen
            readings, method = trainer.observe(None)
            seen[precision] = {
                "curve": [
                    loss,
                    math.hypot(*(each.main_grad.norm() for each in weights.values() if each.requires_grad)),
                ],
                "error": max(((frozen[name] - each).norm() / each.norm()).item() for name, each in exact.items()),
                "proof": [readings["quantized_gemms"], method["quantize_once"]],
            }
    return seen


def _stored(weight):
    """The stand-in keeps a quantized tensor's rounded values in place of its codes."""
    return next((vars(weight)[name] for name in ("_data", "_rowwise_data") if name in vars(weight)), weight)


def context_parts_of_packs():
    """For each of two ranks, the positions of our part of a pack, and those that Megatron's RoPE gives its tokens."""
    from megatron.core.models.common.embeddings.rope_utils import _apply_rotary_pos_emb_thd

    from harness.backends.megatron.packs import context_places

    boundaries, parts = torch.tensor([0, 8, 12, 24, 24, 24], dtype=torch.int32), []
    positions = torch.cat([torch.arange(length) for length in boundaries.diff()])
    angles, unturned = (torch.arange(12.0) / 10).view(-1, 1, 1, 1).expand(-1, 1, 1, 2), torch.eye(2)[0].expand(12, 1, 2)
    for rank in (0, 1):
        with as_rank(rank, 2):
            turned = _apply_rotary_pos_emb_thd(unturned, boundaries[:4], angles, cp_group=dist.group.WORLD)
        own = context_places(boundaries, 24, rank, 2)
        theirs = (turned[:, 0, 1].asin() * 10).round().int().tolist()
        parts.append({"places": own.tolist(), "ours": positions[own].tolist(), "theirs": theirs})
    return parts


def finetuning():
    return {"lora": lora_passes(), "context": context_parts_of_packs()}


def fsdp_gradients():
    """Whether the optimizer reads `decoupled_grad`, and whether FSDP writes it. Old releases have no such switch."""
    from harness.backends.megatron.configs import build_configs

    seen = []
    for precision in ("bf16", "fp8cs"):
        job = spec(f"recipe=llama31_405b_pretrain_128gpu_gb300_bf16 precision={precision}")
        configs = build_configs(job, with_te=True)
        reads = configs.optimizer.use_precision_aware_optimizer
        seen.append([reads, getattr(configs.ddp, "megatron_fsdp_use_decoupled_grad", reads)])
    return seen


def step_order():
    """What two steps do, when layers are captured after the first. The capture itself needs a GPU."""
    job, done = spec("backend=megatron model=tiny train.seq_len=32"), []
    with as_rank(0, 1):
        trainer = make_trainer(job, Device(), RandomWeights(job.model, 0))
        config, schedule = trainer.configs.model, trainer._schedule
        config.cuda_graph_impl, config.cuda_graph_warmup_steps = "transformer_engine", 1
        trainer.optimizer.step = lambda: (True, 0.0, 0)
        trainer._clear_gradients = lambda: done.append("clear")
        schedule._capture_layers = lambda: done.append("capture")
        schedule._run = lambda **_: done.append(torch._dynamo.eval_frame._stance.stance) or []
        for kind in ("cpu", "meta"):  # the second stands for any device that is not a CPU
            trainer.device.torch = torch.device(kind)
            trainer.step(torch.zeros(1, 1, 33, dtype=torch.long), 0.0)
    return done


def side_streams():
    """How often a trainer moves to another stream, for each kind of CUDA graph."""
    from harness.backends.megatron import trainer

    moves = {}
    for graphs in ("none", "transformer_engine"):
        job = spec(f"backend=megatron hardware=h100 model=tiny megatron.cuda_graph_impl={graphs}")
        with (
            mock.patch("torch.cuda.set_stream") as move,
            mock.patch.object(trainer, "start_parallelism", side_effect=StopIteration),
            contextlib.suppress(StopIteration),
        ):
            make_trainer(job, Device(), RandomWeights(job.model, 0))
        moves[graphs] = move.call_count
    return moves


def context_parts():
    """For each of two ranks, our part of a sequence and Megatron's part of the position table."""
    from megatron.core.models.common.embeddings.rope_utils import get_pos_emb_on_this_cp_rank

    from harness.backends.megatron.schedule import context_part

    positions, parts = torch.arange(8), []
    for rank in (0, 1):
        with as_rank(rank, 2):
            theirs = get_pos_emb_on_this_cp_rank(positions, 0, dist.group.WORLD)
            parts.append([context_part(positions[None], rank, 2)[0].tolist(), theirs.tolist()])
    return parts


if __name__ == "__main__":
    te_stand_in.install()
    assert load_megatron(on_gpu=False)
    print(json.dumps(globals()[sys.argv[1]]()))
