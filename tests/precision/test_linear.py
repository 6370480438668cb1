import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchao.float8 import Float8LinearConfig, convert_to_float8_training

from harness.config.support import ALIGNMENT, Kernels
from harness.measure.trace import count_operators
from harness.models.moe import place
from harness.precision.delayed import DelayedScales
from harness.precision.linear import QuantizedLinear
from harness.precision.quantizers import E4M3, E5M2
from harness.precision.recipe import Recipe

EMULATED, CPU = Kernels("emulated", "emulated"), Kernels("tensor", "loop")


def outputs(layer, x, gradient, *ends):
    y = layer(x.requires_grad_(), *ends)
    return [t.float() for t in (y, *torch.autograd.grad(y, (x, layer.weight), gradient))]


def decibels(value, exact):
    return 20 * (exact.norm() / (value - exact).norm()).log10()


def test_fp8cs_is_torchaos_float8_linear():
    torch.manual_seed(0)
    plain = torch.nn.Linear(64, 48, dtype=torch.bfloat16)
    x, gradient = torch.randn(2, 16, 64).bfloat16(), torch.randn(2, 16, 48).bfloat16()
    ours = outputs(QuantizedLinear(plain.weight, plain.bias, Recipe("current", E5M2, CPU)), x, gradient)
    theirs = outputs(convert_to_float8_training(plain, config=Float8LinearConfig(emulate=True)), x, gradient)
    assert all(decibels(*pair) > 45 for pair in zip(ours, theirs, strict=True))


def test_current_scaling_searches_each_operand_once():
    plain = torch.nn.Linear(64, 48, dtype=torch.bfloat16)
    layer = QuantizedLinear(plain.weight, None, Recipe("current", E5M2, CPU))
    x, gradient = torch.randn(16, 64).bfloat16(), torch.randn(16, 48).bfloat16()
    assert count_operators(lambda: outputs(layer, x, gradient))["aten::amax"] == 3


@settings(max_examples=20)
@given(
    st.sampled_from(["current", "row", "block", "mx", "nvfp4"]), st.lists(st.integers(0, 40), min_size=3, max_size=3)
)
def test_all_three_products_are_quantized_and_close_for_ragged_experts(scaling, counts):
    torch.manual_seed(0)
    chosen = torch.arange(4).repeat_interleave(torch.tensor([*counts, 20]))
    row_of_pick, pick_of_row, ends, _ = place(chosen, 4, ALIGNMENT[scaling])
    x, gradient = ((torch.randn(len(pick_of_row), 128) * (pick_of_row >= 0)[:, None]).bfloat16() for _ in range(2))
    weight = torch.nn.Parameter(torch.randn(4 * 128, 128).bfloat16())
    layer = QuantizedLinear(weight, None, Recipe(scaling, E4M3, CPU if scaling == "current" else EMULATED))
    y, x_gradient, weight_gradient = outputs(layer, x, gradient, ends)

    own, rows, row_gradients = (
        weight.float().view(4, 128, 128)[chosen],
        x[row_of_pick].float(),
        gradient[row_of_pick].float(),
    )
    exact_weight_gradient = torch.zeros(4, 128, 128).index_add(0, chosen, row_gradients[:, :, None] * rows[:, None])
    found = [
        decibels(y[row_of_pick], torch.einsum("pi,poi->po", rows, own)),
        decibels(x_gradient[row_of_pick], torch.einsum("po,poi->pi", row_gradients, own)),
        decibels(weight_gradient, exact_weight_gradient.flatten(0, 1)),
    ]
    assert all(13 < value < 19 if scaling == "nvfp4" else 27 < value < 30 for value in found), found
    assert not y[pick_of_row < 0].any() and not x_gradient[pick_of_row < 0].any()
    assert all(count or not weight_gradient.view(4, -1)[expert].any() for expert, count in enumerate(counts))


def test_delayed_scales_come_from_the_largest_value_in_the_history():
    layer = QuantizedLinear(
        torch.nn.Parameter(torch.full((16, 16), 0.5).bfloat16()), None, Recipe("delayed", E5M2, CPU)
    )
    scales, found = DelayedScales([layer], history=2, device=torch.device("cpu")), []
    for micro_batches in ([8.0, 2.0], [1.0], [4.0], [448.0]):
        for size in micro_batches:
            y = layer(torch.full((16, 16), size, dtype=torch.bfloat16, requires_grad=True))
            y.backward(torch.full_like(y, 0.25))
        scales.update()
        found.append(layer.delayed_scales.tolist())
    assert found == [[448 / largest, 448 / 0.5, 57344 / 0.25] for largest in (8, 8, 4, 448)]
    assert y[0, 0].item() == pytest.approx(16 * 4 * 0.5)  # the last input outgrew its stale scale, and saturated
