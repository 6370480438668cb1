"""Cases for the Megatron backend."""

from collections.abc import Callable

from gpu_cases.framework import Figures, Node
from gpu_cases.kernels import all_below
from gpu_cases.runs import SMALL, headline, judge_losses, loss_gap

_SMOKE_RECIPE = "qwen3_235b_a22b_pretrain_256gpu_gb300_bf16"


def against_torch(node: Node) -> Figures:
    job = ["model=tiny_moe", "model.qkv_bias=true", "precision=bf16", *node.sized(SMALL, "train.steps=6")]
    result = node.run(*job, "backend=megatron")
    gap = judge_losses(node, node.run(*job, "train.compile=false"), result, 0.02)
    return headline(node, result) | {"loss_gap": gap, "layers": result["method"]["megatron_layers"]}


def layouts(node: Node) -> Figures:
    job = ["backend=megatron", "model=tiny_moe", "model.layers=4", "train.compile=false", *SMALL.split()]
    alone, gaps = node.run(*job), {}
    for layout in ("parallel.tp=2", "parallel.ep=2", "parallel.pp=2 parallel.vp=2"):
        gaps[layout] = loss_gap(alone, node.run(*job, "gpus=2", *layout.split()))
    node.judge("the losses agree", all_below(gaps.values(), 0.02), f"the losses differ from one rank's: {gaps}")
    return gaps


def with_settings(*overrides: str) -> Callable[[Node], Figures]:
    """A feature that must leave the losses as they are without it."""

    def check(node: Node) -> Figures:
        job = ["backend=megatron", "model=tiny", *SMALL.split()]
        result = node.run(*job, *overrides)
        gap = judge_losses(node, node.run(*job), result, 0.05)
        return headline(node, result) | {"loss_gap": gap}

    return check


def smoke(node: Node) -> Figures:
    result = node.run(f"recipe={_SMOKE_RECIPE}", "smoke=true", "hardware=auto")
    return headline(node, result) | {"changes": result["findings"]["smoke"]}
