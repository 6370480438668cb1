"""Run under torchrun: trains each job on Megatron, and prints what it gave. Its CPU adapter cannot be undone."""

import json
import sys

import torch
import torch.distributed as dist

from harness.backends.megatron import load_megatron
from harness.config.compose import compose_spec
from harness.workloads.pretrain import learning_rate
from tests.support.training import train, trainer_and_loader

dist.init_process_group("gloo")
load_megatron(on_gpu=False)
from megatron.core import parallel_state  # noqa: E402
from megatron.core.transformer.moe import moe_utils  # noqa: E402


def forget_router_statistics():
    """They are global, and sized for the first model."""
    if logging := sys.modules.get("megatron.core.transformer.moe.moe_logging"):
        logging.destroy_moe_metrics_tracker()
    else:
        moe_utils.get_moe_layer_wise_logging_tracker().clear()


def train_adapters(job, steps, rank):
    """As `train`. Nothing but the adapters may change, or have a gradient's buffer or a place in the optimizer."""
    trainer, loader = trainer_and_loader(job, rank)
    weights = [named for model in trainer.models for named in model.named_parameters()]
    frozen = {weight: weight.detach().clone() for name, weight in weights if ".adapter." not in name}
    curve = [torch.stack(trainer.step(loader.next(), learning_rate(job.train, step + 1))) for step in range(steps)]
    for weight, before in frozen.items():
        assert torch.equal(weight, before) and weight.grad is None and not hasattr(weight, "main_grad")
    optimized = sum(weight.numel() for group in trainer.optimizer.param_groups for weight in group["params"])
    assert optimized <= sum(weight.numel() for _, weight in weights if weight not in frozen)
    return torch.stack(curve)


curves = {}
for overrides in sys.argv[2:]:
    print(overrides, file=sys.stderr)
    parallel_state.destroy_model_parallel()
    forget_router_statistics()
    job = compose_spec(overrides.split(), here=True)
    curve = (train_adapters if job.uses_lora else train)(job, steps=int(sys.argv[1]), rank=dist.get_rank())
    dist.all_reduce(curve)
    curves[overrides] = (curve / dist.get_world_size()).tolist()
if dist.get_rank() == 0:
    print(json.dumps(curves))
dist.destroy_process_group()
