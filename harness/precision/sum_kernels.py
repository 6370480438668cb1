"""Triton kernels that add to a gradient's fp32 sum, where torch's GEMMs cannot.

Each also gives sums of the result's squares, so that clipping needs no pass of its own over the gradient.
"""

import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 4096
# An expert has few rows, so the sum's traffic weighs more than the arithmetic. Tiles are small enough for two blocks
# to share a multiprocessor, where one multiplies while the other reads and writes.
_TILE = 128
_STEP_BYTES = 128  # of each row of a tile, which is the width of the tensor cores' widest swizzle


@triton.jit
def add_block(total: tl.tensor, squares: tl.tensor, gradient: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = places < count
    summed = tl.load(total + places, inside, 0.0) + tl.load(gradient + places, inside, 0.0).to(tl.float32)
    tl.store(total + places, summed, inside)
    tl.store(squares + tl.program_id(0), tl.sum(summed * summed))


def add(total: Tensor, gradient: Tensor) -> Tensor:
    """Both are contiguous."""
    squares = total.new_empty(triton.cdiv(total.numel(), _BLOCK))
    add_block[squares.shape](total, squares, gradient, total.numel(), BLOCK=_BLOCK, num_warps=8)
    return squares


@triton.jit
def grouped_wgrad_gemm(
    total: tl.tensor, squares: tl.tensor, a: tl.tensor, b: tl.tensor, ends: tl.tensor,
    a_scales: tl.tensor, b_scales: tl.tensor,
    M: tl.constexpr, N: tl.constexpr, A_M: tl.constexpr, A_R: tl.constexpr, B_R: tl.constexpr, B_N: tl.constexpr,
    A_SCALE: tl.constexpr, B_SCALE: tl.constexpr, SCALED: tl.constexpr, ADDS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """A_M, A_R, B_R, B_N, A_SCALE and B_SCALE are strides."""
    expert = tl.program_id(2)
    start, end = tl.load(ends + expert - 1, expert > 0, 0), tl.load(ends + expert)
    if SCALED:  # knowing this, the compiler reads 16 values at a time
        start, end = tl.multiple_of(start, 16), tl.multiple_of(end, 16)
    m = (tl.program_id(1) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    n = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)).to(tl.int64)[None, :]
    r = (start + tl.arange(0, STEP)).to(tl.int64)
    a_tile, b_tile = a + m * A_M + r[None, :] * A_R, b + r[:, None] * B_R + n * B_N
    corner = total + (expert.to(tl.int64) * M + tl.program_id(1) * ROWS) * N + tl.program_id(0) * COLUMNS
    places = corner + (tl.arange(0, ROWS)[:, None] * N + tl.arange(0, COLUMNS)[None, :])
    inside = (m < M) & (n < N) if M % ROWS + N % COLUMNS else tl.full((ROWS, COLUMNS), True, tl.int1)
    product = tl.zeros((ROWS, COLUMNS), tl.float32)
    if ADDS and not SCALED:  # starting from the sum saves the registers of a second tile
        product = tl.load(places, inside, 0.0)
    for done in range(0, end - start, STEP):
        own = tl.arange(0, STEP) < end - start - done
        left, right = tl.load(a_tile, (m < M) & own[None, :], 0.0), tl.load(b_tile, own[:, None] & (n < N), 0.0)
        # Hopper sums FP8 products in fewer bits, so they move to fp32 after each step.
        product = tl.dot(left, right, product, max_num_imprecise_acc=STEP if SCALED else None)
        a_tile, b_tile = a_tile + STEP * A_R, b_tile + STEP * B_R
    if SCALED:
        product *= tl.load(a_scales + m * A_SCALE, m < M, 0.0) if A_SCALE else tl.load(a_scales)
        product *= tl.load(b_scales + n * B_SCALE, n < N, 0.0) if B_SCALE else tl.load(b_scales)
        if ADDS:
            product += tl.load(places, inside, 0.0)
    tl.store(places, product, inside)
    tile = (expert * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(squares + tile, tl.sum(tl.sum(product * product, axis=1)))


def grouped_wgrad(
    total: Tensor, adds: bool, a: Tensor, b: Tensor, ends: Tensor, scales: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """`total` is [experts x M, N], a [M, R] and b [R, N]. FP8 has `scales` [M] and [N], and groups of 16s of rows."""
    rows, columns = len(a), b.size(1)
    a_scales, b_scales = scales or (total, total)
    width = _TILE // 2 if scales else _TILE  # FP8 has two accumulators
    squares = total.new_empty(triton.cdiv(columns, width), triton.cdiv(rows, _TILE), len(ends))
    grouped_wgrad_gemm[squares.shape](
        total, squares, a, b, ends, a_scales, b_scales,
        M=rows, N=columns, A_M=a.stride(0), A_R=a.stride(1), B_R=b.stride(0), B_N=b.stride(1),
        A_SCALE=a_scales.stride(0), B_SCALE=b_scales.stride(0), SCALED=scales is not None, ADDS=adds,
        ROWS=_TILE, COLUMNS=width, STEP=_STEP_BYTES // a.element_size(), num_warps=8, num_stages=3, maxnreg=128,
    )  # fmt: skip
    return squares.flatten()
