"""The number format of a GGUF file, from the types of its tensors. Its name and its `file_type` can say anything."""

import math
import re
import struct
from collections import Counter
from pathlib import Path
from typing import BinaryIO

from harness.config.errors import InputError

_TYPES = {
    0: "fp32", 1: "fp16", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0", 10: "q2_k", 11: "q3_k", 12: "q4_k",
    13: "q5_k", 14: "q6_k", 16: "iq2_xxs", 17: "iq2_xs", 18: "iq3_xxs", 19: "iq1_s", 20: "iq4_nl", 21: "iq3_s",
    22: "iq2_s", 23: "iq4_xs", 29: "iq1_m", 30: "bf16", 34: "tq1_0", 35: "tq2_0", 39: "mxfp4",
}  # fmt: skip
_VALUE_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_STRING, _ARRAY = 8, 9
_MAX_ENTRIES, _MAX_STRINGS, _MAX_DIMENSIONS = 100_000, 5_000_000, 4
_LEAST_SHARE = 0.02  # routers and the like stay in fp32 in every file
_FIRST_PART = re.compile(r"(.*)-00001-of-(\d{5})\.gguf")


def gguf_precision(path: Path) -> str:
    """Such as `bf16`, or `q4_k_q6_k` for a mix, with the commonest type first."""
    paths = [path]
    if split := _FIRST_PART.fullmatch(path.name):
        paths += [path.with_name(f"{split[1]}-{n:05}-of-{split[2]}.gguf") for n in range(2, int(split[2]) + 1)]
    weights: Counter[int] = Counter()
    for each in paths:
        try:
            with each.open("rb") as file:
                weights += _Header(file).weights_by_type()
        except OSError as error:
            raise InputError(f"model.source: cannot read {each}: {error.strerror}.") from None
        except (struct.error, ValueError, KeyError, OverflowError):
            raise InputError(f"model.source: {each} is not a GGUF file, or is cut short.") from None
    if not weights:
        raise InputError(f"model.source: {path} holds no weights.")
    common = [kind for kind, count in weights.most_common() if count >= _LEAST_SHARE * weights.total()]
    return "_".join(_TYPES.get(kind, f"ggml{kind}") for kind in common)


class _Header:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._strings_left = file, _MAX_STRINGS

    def weights_by_type(self) -> Counter[int]:
        magic, version, tensors, fields = struct.unpack("<4sIQQ", self._file.read(24))
        if magic != b"GGUF" or version not in (2, 3) or max(tensors, fields) > _MAX_ENTRIES:
            raise ValueError
        for _ in range(fields):
            self._skip(_STRING)
            kind = self._number(4)
            self._skip(*((self._number(4), self._number(8)) if kind == _ARRAY else (kind, 1)))
        weights: Counter[int] = Counter()
        for _ in range(tensors):
            self._skip(_STRING)
            if (dimensions := self._number(4)) > _MAX_DIMENSIONS:
                raise ValueError
            *shape, kind, _ = struct.unpack(f"<{dimensions}QIQ", self._file.read(8 * dimensions + 12))
            weights[kind] += math.prod(shape) * (dimensions > 1)
        return weights

    def _skip(self, kind: int, count: int = 1) -> None:
        if kind != _STRING:
            self._file.seek(_VALUE_BYTES[kind] * count, 1)
            return
        self._strings_left -= count
        if self._strings_left < 0:
            raise ValueError
        for _ in range(count):
            self._file.seek(self._number(8), 1)

    def _number(self, size: int) -> int:
        return struct.unpack("<I" if size == 4 else "<Q", self._file.read(size))[0]
