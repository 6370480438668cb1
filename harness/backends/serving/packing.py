"""Lays pieces of prompts end to end in a pass of a set width, so that prompts of any length need few shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Piece:
    slot: int
    offset: int  # of its first token in the pass
    start: int  # that token's position in the prompt. Only a pass's first piece may start above 0
    tokens: NDArray[np.int64]
    output_len: int  # 0 unless the prompt ends here. Only a pass's last piece may leave it unfinished


class Cells(NamedTuple):
    """Which tokens of the pass a cache keeps, and where."""

    rows: Tensor | slice
    slots: Tensor
    places: Tensor


class Packed:
    """What the device needs of one pass. Padding has position 0, so it attends to itself alone."""

    def __init__(self, pieces: Sequence[Piece], width: int, upload: Callable[[Tensor], Tensor]) -> None:
        assert not any(piece.start for piece in pieces[1:]) and all(piece.output_len for piece in pieces[:-1])
        self.first, self._upload = pieces[0], upload
        table = np.zeros((4, width), dtype=np.int64)
        for piece in pieces:
            tokens, positions, slots, lengths = table[:, piece.offset : piece.offset + len(piece.tokens)]
            end = piece.start + len(piece.tokens)
            tokens[:], positions[:], slots[:], lengths[:] = piece.tokens, np.arange(piece.start, end), piece.slot, end
        self._table, self._cells = table, dict[int, Cells]()
        self.tokens, self.positions = (upload(torch.tensor(row)) for row in table[:2])
        self.real = upload(torch.from_numpy(table[3] > 0))[None, :, None]
        ends = [(p.slot, p.offset + len(p.tokens) - 1, p.start + len(p.tokens), p.output_len) for p in pieces]
        # For each piece: its slot, its last token's row, the tokens that the slot then holds, and its answer's length.
        self.slots, self.last_rows, self.filled, self.output_lens = upload(torch.tensor(ends).T.contiguous())
        self.finished = len(pieces) - (not pieces[-1].output_len)

    def cells(self, capacity: int) -> Cells:
        """In a ring, which keeps no more than the last `capacity` tokens of a piece."""
        if capacity not in self._cells:
            _, positions, slots, lengths = self._table
            kept = np.flatnonzero((lengths > 0) & (positions >= lengths - capacity))
            rows, *where = self._upload(torch.from_numpy(np.stack([kept, slots[kept], positions[kept] % capacity])))
            self._cells[capacity] = Cells(slice(len(kept)) if kept[-1] < len(kept) else rows, *where)
        return self._cells[capacity]
