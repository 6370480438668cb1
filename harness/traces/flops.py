"""The FLOPs of a matrix product, from the shapes that the profiler recorded."""

import math
from typing import Any

# Where the first of its two matrices stands among the inputs. A grouped product's shapes may include padding.
PRODUCTS = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::_scaled_mm", "aten::_scaled_mm_v2", "aten::_int_mm"), 0),
    **dict.fromkeys(("aten::addmm", "aten::addmm_", "aten::baddbmm", "aten::baddbmm_"), 1),
}
_MAX_FLOPS = 2**62


def product_flops(name: str, arguments: dict[str, Any]) -> int:
    """0 if the shapes were not recorded."""
    first = PRODUCTS[name]
    try:
        left, right = arguments["Input Dims"][first : first + 2]
        if not 2 <= len(left) == len(right) <= 3 or not all(type(size) is int and size > 0 for size in left + right):
            return 0
        packed = 2 if "float4" in str(arguments.get("Input type")).lower() else 1  # two values to an element
        flops = 2 * math.prod(left) * right[-1] * packed
    except (KeyError, TypeError, ValueError):
        return 0
    return flops if left[-1] == right[-2] and flops < _MAX_FLOPS else 0
