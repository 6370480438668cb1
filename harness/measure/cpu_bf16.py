"""bf16 GEMMs for `cpu_kernels=true` on a CPU without bf16 instructions, where torch's are far slower than fp32.

Multiplying in fp32 and rounding the result is the same arithmetic as a bf16 kernel with an fp32 accumulator.
"""

import contextlib
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness.config.spec import Spec

_aten = torch.ops.aten
_PRODUCTS = {
    _aten.mm.default, _aten.addmm.default, _aten._grouped_mm.default, _aten.mm.out, _aten.addmm_.default,
}  # fmt: skip


class ProductsInFp32(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if op not in _PRODUCTS or args[0].dtype != torch.bfloat16:
            return op(*args, **kwargs)
        wide = [x.float() if torch.is_tensor(x) and x.dtype == torch.bfloat16 else x for x in args]
        if op is _aten.mm.out:
            return kwargs["out"].copy_(torch.mm(*wide))
        product = op(*wide, **kwargs)
        return args[0].copy_(product) if op is _aten.addmm_.default else product.bfloat16()


def widens_bf16(spec: Spec) -> bool:
    """Says whether the job's bf16 GEMMs run in fp32. A dispatch mode cannot be compiled."""
    return spec.cpu_kernels and spec.precision.dtype == "bfloat16" and not spec.train.compile and not _has_bf16()


def fast_bf16_products() -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if _has_bf16() else ProductsInFp32()


def _has_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
