"""Qwen3-Next on the torch backend, with fla's kernels where they are installed."""

from gpu_cases.framework import Figures, Node
from gpu_cases.kernels import build_trainer, errors_with_gradients
from gpu_cases.runs import headline

MAX_RULE_ERROR = 0.03  # of bf16 kernels against fp32
_PROXY = "model=qwen3_next_80b_a3b model.layers=4 model.experts=64 train.micro_batch=1 train.global_batch=2"


def check(node: Node) -> Figures:
    # The timed job goes first, while this process is not yet on the GPU beside it.
    result = node.run(*node.sized(_PROXY, "model=tiny_next train.seq_len=16 train.global_batch=4 train.steps=4"))
    figures = _rule_errors(node)
    close = all(error < MAX_RULE_ERROR for error in figures.values())
    node.judge("the delta rule's values", close, f"the delta rule is off by {figures}")
    return figures | headline(node, result) | {"delta_rule_kernel": result["method"]["delta_rule_kernel"]}


def _rule_errors(node: Node) -> Figures:
    """The rule that a bf16 run takes on this node, against ours on the CPU in fp32."""
    import torch

    from harness.models.delta_rule import chunked_delta_rule

    job = "model=tiny_next model.gdn_key_head_dim=128 model.gdn_value_head_dim=128 precision=bf16 train.compile=false"
    trainer, _ = build_trainer(node, *job.split())
    layer, device = trainer.model.blocks[0].attention, trainer.device.torch
    with torch.no_grad():
        layer.a_log.sub_(6)  # slow decays, so that the state outlives a chunk
        operands, _ = layer.before_rule(torch.randn(2, 200, trainer.spec.model.hidden).to(device, torch.bfloat16))
    names = ("output", "dq", "dk", "dv", "d_log_decay", "d_beta")
    return errors_with_gradients(layer.rule, chunked_delta_rule, operands, names)
