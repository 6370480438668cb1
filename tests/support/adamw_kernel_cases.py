"""The Triton AdamW kernel without a GPU: `interpret` runs it in Python, and `compile` builds it for real GPUs."""

import os
import re
import sys

os.environ["TRITON_INTERPRET"] = str(int(sys.argv[1] == "interpret"))

import torch

from harness.backends import adamw_kernel
from tests.support.triton_compiling import Compiling

GROUP = {"lr": 1e-2, "betas": (0.9, 0.95), "eps": 1e-8, "weight_decay": 0.1}


def interpret(shape, dtype, has_copy):
    torch.manual_seed(0)
    room = torch.randn(4, shape[0] + 1, shape[1])  # a row after each tensor shows a write past its end
    room[1:, :-1] = 0
    guards, (master, exp_avg, exp_avg_sq, _) = room[:, -1].clone(), room[:, :-1]
    state = {"step": torch.zeros(()), "exp_avg": exp_avg, "exp_avg_sq": exp_avg_sq}
    copy, exact = torch.empty(shape, dtype=torch.bfloat16) if has_copy else None, master.clone().requires_grad_()
    optimizer = torch.optim.AdamW([exact], **GROUP, foreach=False)
    for scale in torch.tensor([1.0, 0.25, 1e-7]):
        gradient = (torch.randn(shape) * (torch.rand(shape) > 0.2)).to(dtype)
        exact.grad = gradient.float() * scale
        optimizer.step()
        state["step"] += 1
        amax = None if has_copy else torch.zeros(())
        adamw_kernel.update_matrix(master, gradient, copy, state, scale, GROUP, amax)
        assert has_copy or amax == master.abs().max()
        torch.testing.assert_close((master, state), (exact, optimizer.state[exact]), rtol=1e-5, atol=1e-7)
    assert torch.equal(room[:, -1], guards)
    if has_copy:  # the interpreter does not round as a GPU does, so the rounding is checked in the compiled code
        torch.testing.assert_close(copy.float(), master, rtol=2**-7, atol=0)


def compile_for(capability, count, dtype, has_copy):
    kernel = adamw_kernel.update_block
    adamw_kernel.update_block = compiling = Compiling(kernel, capability)
    wide, narrow, one = torch.empty(count, device="meta"), torch.empty(16, dtype=torch.bfloat16), torch.ones(())
    state = {"step": one, "exp_avg": wide, "exp_avg_sq": wide}
    adamw_kernel.update_matrix(wide, narrow.to(dtype), narrow if has_copy else None, state, one, GROUP)
    adamw_kernel.update_block = kernel
    assert len(re.findall(r"ld\.global\.b32", compiling.ptx)) == 2, "only the step and the scale are read singly"
    assert set(re.findall(r"st\.global\S*", compiling.ptx)) == {"st.global.v4.b32"}
    assert ("cvt.rn.bf16" in compiling.ptx) == has_copy and ".f64" not in compiling.ptx


if sys.argv[1] == "interpret":
    interpret((37, 61), torch.bfloat16, has_copy=True)
    interpret((3, 5), torch.float32, has_copy=False)
    interpret((37, 61), torch.float32, has_copy=False)
else:
    compile_for(90, 2**29, torch.bfloat16, has_copy=True)
    compile_for(100, 2**32, torch.float32, has_copy=False)
