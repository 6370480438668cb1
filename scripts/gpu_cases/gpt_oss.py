"""GPT-OSS on the torch backend: FlexAttention in training, and the decode kernel on a ring cache with sinks."""

from gpu_cases.framework import Figures, Node, expect
from gpu_cases.inference import MAX_ATTENTION_ERROR
from gpu_cases.kernels import build_trainer, errors_with_gradients, relative_error
from gpu_cases.runs import headline

_PROXY = "model=gpt_oss_20b model.layers=2 model.experts=8 train.micro_batch=1 train.global_batch=2"
_LENGTH, _WINDOW = 512, 300  # so that the mask has empty, partial and full tiles


def check(node: Node) -> Figures:
    # The timed job goes first, while this process is not yet on the GPU beside it.
    result = node.run(*node.sized(_PROXY, "model=tiny_oss train.seq_len=16 train.global_batch=4 train.steps=4"))
    kernel = result["method"]["attention_kernel"]
    expect(kernel == ("flex" if node.gpu else "plain"), f"{kernel} ran")
    figures = _attention_errors(node) | {"decode": _decode_error(node)}
    close = all(error < MAX_ATTENTION_ERROR for error in figures.values())
    node.judge("windowed attention's values", close, f"windowed attention is off by {figures}")
    return figures | headline(node, result) | {"attention_kernel": kernel}


def _attention_errors(node: Node) -> Figures:
    """The kernel that a bf16 run takes on this node, against the plain one on the CPU in fp32."""
    import functools

    import torch

    from harness.models.windowed_attention import plain_attention

    job = f"model=tiny_oss model.sliding_window={_WINDOW} train.seq_len={_LENGTH} precision=bf16 train.compile=false"
    trainer, _ = build_trainer(node, *job.split())
    operands = [*(torch.randn(2, heads, _LENGTH, 64) for heads in (8, 2, 2)), torch.linspace(-2, 6, 8)]
    on_node = [x.to(trainer.device.torch, torch.bfloat16) for x in operands]
    kernel, exact = trainer.model.blocks[0].attention.core.kernel, functools.partial(plain_attention, window=_WINDOW)
    return errors_with_gradients(kernel, exact, on_node, ("output", "dq", "dk", "dv", "d_sinks"))


def _decode_error(node: Node) -> float:
    import torch

    from harness.backends.serving.caches import attend_on_cpu, decode_attention

    shapes = [(4, 8, 64), *[(4, 2, 64)] * 2, *[(4, 2, 128, 64)] * 2]
    operands, positions = [torch.randn(shape).bfloat16() for shape in shapes], torch.tensor([5, 127, 128, 700])
    sinks = torch.linspace(-2, 6, 8)
    ours = [x.to("cuda" if node.gpu else "cpu", copy=True) for x in (*operands, positions, sinks)]
    exact = [*(x.float() for x in operands), positions, sinks]
    return relative_error(decode_attention(*ours).cpu(), attend_on_cpu(*exact))
