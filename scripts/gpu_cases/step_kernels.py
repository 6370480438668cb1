"""The Triton kernels of a compiled step against the plain operators, in values and in time, at a real model's sizes."""

import itertools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from peers.sides import other_processes, time_s

from gpu_cases.framework import Figures, Node, expect
from gpu_cases.kernels import all_below, relative_error

if TYPE_CHECKING:
    from torch import Tensor

_MOST_ERROR = 2**-7  # two roundings to bf16
_MOST_TIME = 1.05  # of the plain path's


class Pair(NamedTuple):
    """Each side gives the same tensors."""

    name: str
    ours: Callable[[], Any]
    plain: Callable[[], Any]
    timed: bool = True


def check(node: Node) -> Figures:
    import torch

    from harness.measure.device import open_device

    device, figures = open_device("cuda", 0), {}
    torch.manual_seed(0)
    pairs = itertools.chain(_loss(), _rotation(), _sums(), _expert_sums(node.capability), _spare_rows())
    for pair in pairs:
        errors = [relative_error(ours, plain) for ours, plain in zip(pair.ours(), pair.plain(), strict=True)]
        node.judge(
            "the kernels' values", all_below(errors, _MOST_ERROR), f"{pair.name} is off the plain path by {errors}"
        )
        ours_s, plain_s = (time_s(side, 20, device) if pair.timed else None for side in (pair.ours, pair.plain))
        figures[pair.name] = {"error": max(errors), "time_s": ours_s, "plain_time_s": plain_s}
    expect(not other_processes(device), "another process used the GPU")
    slower = [
        name for name, each in figures.items() if (each["time_s"] or 0) > _MOST_TIME * (each["plain_time_s"] or 0)
    ]
    node.judge("the kernels' speeds", not slower, f"{slower} lose to the plain path: {figures}")
    return figures


def _random(*shape: int) -> "Tensor":
    import torch

    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def _loss() -> Iterator[Pair]:
    import torch

    from harness.backends.loss_kernel import loss_in_place
    from harness.backends.transforms import compile_whole
    from harness.models.loss import loss_and_gradient

    logits, targets, plain = (
        4 * _random(2048, 128256),
        torch.randint(128256, (2048,)).cuda(),
        compile_whole(loss_and_gradient),
    )
    yield Pair(
        "loss", lambda: loss_in_place(logits.clone(), targets, 8192), lambda: plain(logits.clone(), targets, 8192)
    )


def _rotation() -> Iterator[Pair]:
    import torch

    from harness.backends.rope_kernel import split_heads
    from harness.backends.transforms import compile_whole
    from harness.models.decoder import Attention

    same = torch.nn.Identity()
    attention = SimpleNamespace(head_dim=128, head_counts=[32, 8, 8], q_norm=same, k_norm=same)
    qkv, angles = _random(2, 4096, 48 * 128).requires_grad_(), torch.randn(4096, 1, 64).cuda()
    rotation, cotangents = (angles.cos(), angles.sin()), [_random(2, 4096, heads, 128) for heads in (32, 8, 8)]

    def both_ways(split: Any) -> Callable[[], Any]:
        compiled = compile_whole(split)
        return lambda: (*(heads := compiled(attention, qkv, rotation)), *torch.autograd.grad(heads, qkv, cotangents))

    yield Pair("rope", both_ways(split_heads), both_ways(Attention.split_heads))


def _two_passes(shape: tuple[int, int], add: Callable[[Any], object], compiled: bool) -> Callable[[], Any]:
    """Gives the sum, and its squared norm."""
    import torch

    from harness.precision.gradient_sum import GradientSum

    gradients = GradientSum(torch.empty(shape, device="cuda"), compiled)

    def step() -> tuple["Tensor", "Tensor"]:
        gradients.master.grad = None
        add(gradients), add(gradients)
        total, squares = gradients.master.grad, gradients.squares
        assert total is not None
        return total, total.norm().square() if squares is None else squares.sum()

    return step


def _sums() -> Iterator[Pair]:
    shape, gradient, x = (28672, 4096), _random(8192, 28672), _random(8192, 4096)
    plain = _two_passes(shape, lambda each: each.add(gradient.T @ x), compiled=False)
    yield Pair("wgrad", _two_passes(shape, lambda each: each.add_product(gradient.T, x), compiled=True), plain)
    yield Pair("add", _two_passes(shape, lambda each: each.add(gradient.T @ x), compiled=True), plain)


def _expert_sums(capability: float) -> Iterator[Pair]:
    """The up projection of Qwen3-30B-A3B on 8,192 tokens, with groups of unequal size."""
    import torch

    from harness.config.support import Kernels
    from harness.precision.grouped_products import grouped_product
    from harness.precision.quantizers import E4M3, per_tensor, per_tile

    ends = torch.tensor([256, 384, 640, 768] * 32).cumsum(0, dtype=torch.int32).cuda()
    shape, gradient, rows = (128 * 1536, 2048), _random(66560, 1536), _random(66560, 2048)
    ragged = ends - torch.tensor([8, 24, 40, 0] * 32).to(ends)
    ours, plain = (
        _two_passes(shape, lambda each: each.add_grouped_product(gradient.T, rows, ragged, None), compiled)
        for compiled in (True, False)
    )
    yield Pair("expert_wgrad", ours, plain)

    def in_fp8(dense: str) -> Pair:
        kernels = Kernels(dense, "row" if capability < 10 else "mx")
        sides = (x.T * (1 + torch.arange(x.size(1)).to(x)[:, None] % 7) for x in (gradient, rows))
        a, b = (per_tensor(x, E4M3) if dense == "tensor" else per_tile(x, E4M3, 1, x.size(1)) for x in sides)
        scales = a.scales.flatten().expand(1536), b.scales.flatten().expand(2048)
        ours = _two_passes(shape, lambda each: each.add_grouped_product(a.data, b.data.T, ends, scales), compiled=True)
        plain = _two_passes(shape, lambda each: each.add(grouped_product(a, b, ends, kernels, False)), compiled=False)
        return Pair(f"expert_wgrad_fp8_{dense}", ours, plain)

    yield from map(in_fp8, ("tensor", "row") if int(capability) in (9, 10) else ())


def _spare_rows() -> Iterator[Pair]:
    import torch

    from harness.precision.grouped_products import zero_spare_rows

    rows, ends = _random(4096, 1536), torch.tensor([16, 3000], dtype=torch.int32).cuda()
    masked = torch.where(torch.arange(len(rows)).cuda()[:, None] < ends[-1], rows, 0)
    yield Pair("spare_rows", lambda: zero_spare_rows(rows, ends) or [rows], lambda: [masked], timed=False)
