"""Nemotron on the torch backend, with mamba-ssm's or fla's scan where one is installed."""

from gpu_cases.framework import Figures, Node
from gpu_cases.kernels import build_trainer, errors_with_gradients
from gpu_cases.runs import headline

MAX_SCAN_ERROR = 0.03  # of bf16 kernels against fp32
_PROXY = "model=nemotron_3_nano model.layers=6 model.experts=32 train.micro_batch=1 train.global_batch=2"


def check(node: Node) -> Figures:
    # The timed job goes first, while this process is not yet on the GPU beside it.
    result = node.run(*node.sized(_PROXY, "model=tiny_nemotron train.seq_len=16 train.global_batch=4 train.steps=4"))
    figures = _scan_errors(node)
    close = all(error < MAX_SCAN_ERROR for error in figures.values())
    node.judge("the scan's values", close, f"Mamba-2's scan is off by {figures}")
    return figures | headline(node, result) | {"mamba_kernel": result["method"]["mamba_kernel"]}


def _scan_errors(node: Node) -> Figures:
    """The scan that a bf16 run takes on this node, against ours on the CPU in fp32."""
    import torch

    from harness.models.mamba_scan import chunked_scan

    job = "model=tiny_nemotron model.mamba_head_dim=64 model.mamba_state=128 precision=bf16 train.compile=false"
    trainer, _ = build_trainer(node, *job.split())
    layer, device = trainer.model.blocks[0].attention, trainer.device.torch
    with torch.no_grad():
        layer.a_log.sub_(3)  # slow decays, so that the state outlives a chunk
        layer.skip.zero_()  # it would drown what is read from the state
        operands, _ = layer.before_rule(torch.randn(2, 300, trainer.spec.model.hidden).to(device, torch.bfloat16))
    names = ("output", "dx", "d_step", "d_rate", "db", "dc", "d_skip")
    return errors_with_gradients(layer.rule, chunked_scan, operands, names)
