"""Stands in for CUDA's scaled products, so that the real-kernel paths run on a CPU.

Each call is first replayed on fake CUDA tensors, where torch applies CUDA's rules for shapes, strides and dtypes.
It is then computed from the very bytes that the kernel would get, with torchao's decoders.
"""

import contextlib
import itertools
from collections import Counter

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only
from torchao.prototype.mx_formats.kernels import f4_unpacked_to_f32, unpack_uint4
from torchao.prototype.mx_formats.utils import from_blocked


def replay(operator, *args, **kwargs):
    def on_cuda(x):
        assert x.data_ptr() % 16 == 0 or x.numel() == 1, "cuBLAS needs aligned addresses"
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda")

    with FakeTensorMode():
        fake_args, fake_kwargs = tree_map_only(torch.Tensor, on_cuda, (args, kwargs))
        operator(*fake_args, **fake_kwargs)


def _values(data, scales):
    """data [R, K] and its scales, in whichever form they came, as fp32."""
    fp4 = data.dtype == torch.float4_e2m1fn_x2
    values = f4_unpacked_to_f32(unpack_uint4(data.view(torch.uint8).contiguous())) if fp4 else data.float()
    rows, columns = values.shape
    if scales.dtype != torch.float32:
        codes = from_blocked(scales.view(torch.uint8).flatten(), rows, columns // (16 if fp4 else 32))
        scales = codes.contiguous().view(scales.dtype).float()
    elif scales.dim() < 2:
        scales = scales.reshape(-1, 1)
    elif scales.size(1) > 1:  # is_blockwise_*_scaling in torch's ScaledBlas.cpp, which the replay does not check
        assert scales.stride() == ((1, rows) if len(scales) == rows else (scales.size(1), 1))
        assert len(scales) == rows or scales.size(1) % 4 == 0, "cuBLAS reads tile scales in rows of 16 bytes"
    return values * scales.repeat_interleave(rows // len(scales), 0).repeat_interleave(columns // scales.size(1), 1)


def _scaled_mm(a, b, a_scales, b_scales, **options):
    assert (a.dtype, b.dtype) != (torch.float8_e5m2,) * 2
    b_scales = b_scales.t() if b_scales.dtype == torch.float32 else b_scales
    return (_values(a, a_scales) @ _values(b.T, b_scales).T).bfloat16()


def _scaled_grouped_mm(a, b, a_scales, b_scales, ends, block=32, packed=1, alpha=None, **options):
    alpha = torch.ones(len(ends)) if alpha is None else alpha
    groups = list(itertools.pairwise([0, *ends.tolist()]))
    assert all((end > start or b.dim() == 3) and end % 16 == 0 for start, end in groups)

    def group_scales(scales, index, start, end, rows):
        """Row scales follow each other by group; so do swizzled blocks, which are padded to 128 rows."""
        if scales.dtype == torch.float32:
            return scales[index * rows : (index + 1) * rows]
        return scales.flatten()[start // block * len(scales) : end // block * len(scales)]

    if b.dim() == 2:
        parts = [
            [
                _values(x[:, s // packed : e // packed], group_scales(scales, i, s, e, len(x)))
                for x, scales in ((a, a_scales), (b.T, b_scales))
            ]
            for i, (s, e) in enumerate(groups)
        ]
        return (torch.stack([left @ right.T for left, right in parts]) * alpha[:, None, None]).bfloat16()
    result = torch.full((len(a), b.size(2)), torch.nan, dtype=torch.bfloat16)  # rows past the last group are unwritten
    for index, (start, end) in enumerate(groups):
        if end > start:
            product = _values(a[start:end], a_scales[start:end]) @ _values(b[index].T, b_scales[index]).T
            result[start:end] = product * alpha[index]
    return result


def _nvfp4_grouped_mm(a, b, a_levels, a_recipes, b_levels, b_recipes, a_swizzle, b_swizzle, offs):
    """torch has no rule to replay for it. The layouts are those of set_grouped_gemm_args_kernel in FBGEMM."""
    (a_scales, a_global), (b_scales, b_global) = a_levels, b_levels
    assert a.is_contiguous() and b.mT.is_contiguous() and a_global.shape == b_global.shape == offs.shape
    return _scaled_grouped_mm(a, b, a_scales, b_scales, offs, block=16, packed=2, alpha=a_global * b_global)


@contextlib.contextmanager
def cuda_kernels():
    """Yields how often each kernel is called."""
    calls = Counter()

    def stand_in(name, compute):
        def call(*args, **kwargs):
            replay(getattr(torch.ops.aten, name), *args, **kwargs)
            calls[name] += 1
            return compute(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name, compute in {"_scaled_mm": _scaled_mm, "_scaled_grouped_mm": _scaled_grouped_mm}.items():
            patch.setattr(torch, name, stand_in(name, compute))

        def nvfp4(*args, **kwargs):
            calls["_scaled_grouped_mm"] += 1
            return _nvfp4_grouped_mm(*args, **kwargs)

        patch.setattr(torch.nn.functional, "scaled_grouped_mm", nvfp4)
        yield calls
