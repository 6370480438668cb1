"""The calls that a GPU would get, forward and backward, against the emulation of the same format."""

import pytest
import torch
from torchao.prototype.moe_training.kernels.mxfp8.quant import torch_to_blocked_2d_K_groups
from torchao.prototype.mx_formats.utils import to_blocked

from harness.config.support import Kernels, torch_kernels
from harness.models.moe import place
from harness.precision.frozen import FrozenLinear
from harness.precision.grouped_products import group_alignment
from harness.precision.linear import QuantizedLinear
from harness.precision.quantizers import E4M3, E5M2
from harness.precision.recipe import Recipe
from harness.precision.scale_layout import swizzled, swizzled_by_column_group
from tests.support.cuda_kernels import cuda_kernels
from tests.support.specs import spec

PATHS = {
    "hardware=l40s precision=fp8cs": ("tensor", "loop"),
    "hardware=l40s precision=fp8row": ("row", "loop"),
    "hardware=h100 precision=fp8cs": ("tensor", "row"),
    "hardware=h100 precision=fp8ds": ("tensor", "row"),
    "hardware=h100 precision=fp8row": ("row", "row"),
    "hardware=h100 precision=fp8block": ("block", "loop"),
    "hardware=gb300 precision=fp8cs": ("tensor", "mx"),
    "hardware=gb300 precision=fp8row": ("row", "mx"),
    "hardware=gb300 precision=fp8block": ("mx", "mx"),
    "hardware=gb300 precision=fp8mx": ("mx", "mx"),
    "hardware=gb300 precision=nvfp4": ("nvfp4", "loop"),
    "hardware=gb300 precision=nvfp4 precision.grouped_nvfp4=true": ("nvfp4", "nvfp4"),
    "hardware=b200 hardware.compute_capability=12.0 precision=fp8mx": ("mx", "loop"),
}


def three_products(recipe, x, weight, ends):
    torch.manual_seed(0)
    layer = QuantizedLinear(torch.nn.Parameter(weight), None, recipe)
    y = layer(x.requires_grad_(), ends)
    gradient = torch.randn_like(y) * x.any(dim=1, keepdim=True) * torch.rand(y.size(1)).bfloat16()
    return [y, *torch.autograd.grad(y, (x, layer.weight), gradient)]


@pytest.mark.parametrize("experts", [0, 4], ids=["dense", "experts"])
@pytest.mark.parametrize("target", PATHS)
def test_the_real_kernels_get_what_the_emulation_multiplies(target, experts):
    job = spec(f"model=tiny_moe {target}")
    kernels, scaling = torch_kernels(job), job.precision.scaling
    assert kernels == PATHS[target]
    torch.manual_seed(1)
    used, ends, widths = torch.ones(256, dtype=torch.bool), None, (512, 384)
    if experts:  # ragged: one large group, one of a single row, one empty
        chosen = torch.tensor([0] * 150 + [1] + [3] * 40)
        _, pick_of_row, ends, _ = place(chosen, experts, group_alignment(scaling, kernels))
        used = pick_of_row >= 0
    # Magnitudes vary by row and by column, so a scale in the wrong place cannot go unseen.
    x, weight = (
        (torch.randn(rows, widths[0]) * 4 ** torch.randn(rows, 1) * 4 ** torch.randn(widths[0])).bfloat16()
        for rows in (len(used), widths[1] * max(experts, 1))
    )
    x, gradient_dtype = x * used[:, None], E5M2 if job.precision.gradient_format == "e5m2" and not experts else E4M3
    with cuda_kernels() as calls:
        real = three_products(Recipe(scaling, gradient_dtype, kernels), x, weight, ends)
    emulated = three_products(Recipe(scaling, gradient_dtype, Kernels("emulated", "emulated")), x, weight, ends)
    looped = experts and kernels.grouped == "loop"
    assert calls == {"_scaled_grouped_mm" if experts and not looped else "_scaled_mm": 3 * (experts if looped else 1)}
    for ours, reference in zip(real, emulated, strict=True):
        assert (ours.float() - reference.float()).norm() < 5e-3 * reference.float().norm()


def test_the_replay_refuses_what_cuda_would():
    a, one = torch.zeros(16, 24).to(E4M3), torch.tensor(1.0)
    with cuda_kernels(), pytest.raises(RuntimeError, match="divisible by 16"):
        torch._scaled_mm(a, a.T, one, one, out_dtype=torch.bfloat16)


@pytest.mark.parametrize("shape", [(128, 4), (32, 3), (300, 10)])
def test_scales_are_swizzled_as_torchao_does(shape):
    codes = torch.randint(1, 255, shape, dtype=torch.uint8)
    assert torch.equal(swizzled(codes).flatten(), to_blocked(codes))


def test_column_groups_are_swizzled_as_torchao_does():
    codes, column_ends = torch.randint(1, 255, (300, 28), dtype=torch.uint8), torch.tensor([8, 12, 24])
    theirs, _ = torch_to_blocked_2d_K_groups(codes, column_ends)
    used = 384 * 24
    assert torch.equal(swizzled_by_column_group(codes, column_ends // 4).flatten()[:used], theirs.flatten()[:used])


@pytest.mark.parametrize("experts", [0, 4], ids=["dense", "experts"])
@pytest.mark.parametrize("target", [target for target in PATHS if "fp8ds" not in target])
def test_a_frozen_layer_takes_a_few_rows_and_skips_idle_experts(target, experts):
    job = spec(f"model=tiny_moe {target}")
    kernels, scaling, ends = torch_kernels(job), job.precision.scaling, None
    torch.manual_seed(1)
    used = torch.ones(3, dtype=torch.bool)
    if experts:
        _, pick_of_row, ends, _ = place(torch.tensor([3, 1, 3]), 4, group_alignment(scaling, kernels), allow_empty=True)
        used = pick_of_row >= 0
        assert ends[0] == 0 and ends[1] == ends[2]
    x, weight = ((torch.randn(n, 256) * 4 ** torch.randn(n, 1)).bfloat16() for n in (len(used), 128 * (experts or 1)))
    x, weight = x * used[:, None], weight.unflatten(0, (experts, -1)) if experts else weight
    emulated = FrozenLinear(weight, None, Recipe(scaling, torch.float8_e4m3fn, Kernels("emulated", "emulated")))(
        x, ends
    )
    with cuda_kernels() as calls:
        real = FrozenLinear(weight, None, Recipe(scaling, torch.float8_e4m3fn, kernels))(x, ends)
    assert sum(calls.values()) == (2 if experts and kernels.grouped == "loop" else 1)
    torch.testing.assert_close(real, emulated, rtol=2e-2, atol=1e-3 * emulated.abs().max().item())
