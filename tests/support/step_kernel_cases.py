"""A step's Triton kernels in Triton's interpreter, without a GPU. It cannot multiply bf16, so fp16 stands in."""

import itertools
import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import torch.nn.functional as F
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from harness.backends import loss_kernel, rope_kernel
from harness.precision.gradient_sum import GradientSum, sum_grouped_product, sum_scaled_grouped_product
from harness.precision.spare_rows_kernel import zero_from
from tests.support.triton_interpreting import allow_tensors_as_loop_bounds


def triton_sum(*shape):
    gradients = GradientSum(torch.zeros(shape))
    gradients.on_triton = True
    return gradients


def assert_holds(gradients, exact):
    torch.testing.assert_close(gradients.master.grad, exact.flatten(0, -2), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(gradients.squares.sum(), exact.square().sum(), rtol=1e-4, atol=0)


def loss(vocab):
    loss_kernel._BLOCK = 64
    room, targets = torch.randn(6, vocab) * 30, torch.tensor([0, vocab - 1, 3, 3, 17])
    exact, guard = room[:-1].clone().requires_grad_(), room[-1].clone()
    wanted = F.cross_entropy(exact, targets, reduction="sum") / 20
    wanted.backward()
    torch.testing.assert_close(loss_kernel.loss_in_place(room[:-1], targets, 20), (wanted.detach(), exact.grad))
    assert torch.equal(room[-1], guard)
    mask, exact.grad = torch.tensor([0.25, 0, 0.25, 0, 0.5]), None
    (wanted := F.cross_entropy(exact, targets, reduction="none") @ mask).backward()
    found = loss_kernel.loss_in_place(exact.detach().clone(), targets, 20, mask)
    torch.testing.assert_close(found, (wanted.detach(), exact.grad))


def rotation(counts, width, rows=()):
    attention = type("Attention", (), {"head_dim": width, "head_counts": counts})
    qkv, angles = torch.randn(2, 3, sum(counts) * width, requires_grad=True), torch.randn(*rows, 3, 1, width // 2)
    ours = rope_kernel.split_heads(attention, qkv, (angles.cos(), angles.sin()))
    q, k, v = qkv.unflatten(-1, (-1, width)).split(counts, dim=2)
    both = torch.cat([angles, angles], dim=-1).view(-1, 3, width)
    theirs = (*apply_rotary_pos_emb(q, k, both.cos(), both.sin(), unsqueeze_dim=2), v)
    torch.testing.assert_close(ours, theirs)
    # Attention gives its gradients with the heads outermost.
    cotangents = [torch.randn_like(x.transpose(1, 2).contiguous()).transpose(1, 2) for x in theirs]
    torch.testing.assert_close(*(torch.autograd.grad(each, qkv, cotangents) for each in (ours, theirs)))


def addition():
    gradients, parts = triton_sum(70, 61), torch.randn(3, 70, 61).bfloat16()
    for part in parts:
        gradients.add(part)
    assert_holds(gradients, parts.float().sum(0))


def by_expert(a, b, ends):
    return torch.stack([a[:, start:end] @ b[start:end] for start, end in itertools.pairwise([0, *ends.tolist()])])


def grouped():
    ends, gradients, exact = torch.tensor([70, 70, 71, 150], dtype=torch.int32), triton_sum(4 * 136, 40), 0
    for _ in range(2):
        gradient, rows = torch.randn(160, 136).half(), torch.randn(160, 40).half()
        gradient[150:] = rows[150:] = torch.nan  # spare rows hold anything
        sum_grouped_product(gradients.handle, gradient.T, rows, ends)
        exact = exact + by_expert(gradient.T.float(), rows.float(), ends)
        assert_holds(gradients, exact)


def scaled_grouped(by_row):
    ends, gradients, exact = torch.tensor([144, 160], dtype=torch.int32), triton_sum(2 * 32, 144), 0
    for _ in range(2):
        a, b = (
            (torch.randn(rows, 176).sign() * (1 + torch.rand(rows, 176))).to(torch.float8_e4m3fn) for rows in (32, 144)
        )
        a_scales, b_scales = (torch.rand(len(x) if by_row else 1, 1) for x in (a, b))
        sum_scaled_grouped_product(gradients.handle, a, b, a_scales, b_scales, ends)
        exact = exact + by_expert(a.float() * a_scales, (b.float() * b_scales).T, ends)
        assert_holds(gradients, exact)


def spare_rows():
    for first in (0, 77, 100):
        room = torch.ones(101, 48)
        zero_from(room[:100], torch.tensor([5, first], dtype=torch.int32)[-1])
        assert room[:first].all() and not room[first:100].any() and room[100].all()


allow_tensors_as_loop_bounds()
torch.manual_seed(0)
loss(vocab=150), loss(vocab=40)
rotation([10, 2, 2], width=16), rotation([2, 1, 1], width=24), rotation([2, 1, 1], width=16, rows=[2])
addition(), grouped(), scaled_grouped(by_row=False), scaled_grouped(by_row=True), spare_rows()
