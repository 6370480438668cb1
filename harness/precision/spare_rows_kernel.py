"""Zeroes the rows past the last expert's, and touches no others. Only the device knows where they start."""

import triton
import triton.language as tl
from torch import Tensor

_PROGRAMS, _BLOCK = 256, 4096


@triton.jit
def zero_block(
    rows: tl.tensor, first_row: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    first = tl.load(first_row).to(tl.int64) * WIDTH + tl.program_id(0) * BLOCK
    for start in range(first, count, tl.num_programs(0) * BLOCK):
        places = start + tl.arange(0, BLOCK)
        tl.store(rows + places, 0.0, places < count)


def zero_from(rows: Tensor, first_row: Tensor) -> None:
    assert rows.is_contiguous()
    zero_block[(_PROGRAMS,)](rows, first_row, rows.numel(), WIDTH=rows.size(1), BLOCK=_BLOCK)
