"""The kernels of Transformer Engine's compiled extension that our modules reach, in plain torch.

A quantized tensor is one of its real storage classes, holding just the copies that were asked for, but its data are
bf16 values, not codes. Every recipe rounds to FP8 with one scale a tensor. So these kernels show which operands are
quantized and how delayed scales move, and say nothing of a block format's accuracy.
"""

import torch
import torch.nn.functional as F
import transformer_engine_torch as extension

KERNELS = {
    "get_cublasLt_version": lambda: 130000,
    "get_cudnn_version": lambda: 91900,
    "get_num_cublas_streams": lambda: 1,
}
_DTYPES = {
    extension.DType.kFloat32: torch.float32,
    extension.DType.kBFloat16: torch.bfloat16,
    extension.DType.kFloat8E4M3: torch.float8_e4m3fn,
    extension.DType.kFloat8E5M2: torch.float8_e5m2,
    extension.DType.kFloat4E2M1: torch.float8_e4m3fn,
}
_BLOCK_ROWS = {"MXFP8Quantizer": 32, "NVFP4Quantizer": 16}


def kernel(function):
    KERNELS[function.__name__] = function
    return function


@kernel
def quantize(x, quantizer, out=None, noop=None):
    if quantizer is None:
        return x
    kind, fp8 = type(quantizer).__name__, _DTYPES[int(quantizer.dtype)]
    assert x.shape[:-1].numel() % _BLOCK_ROWS.get(kind, 1) == 0, f"{kind} cannot take {x.shape}"
    largest, amax = torch.finfo(fp8).max, x.detach().abs().max().float() if x.numel() else 0
    if kind == "Float8Quantizer":
        scale = quantizer.scale
        quantizer.amax.copy_(quantizer.amax.maximum(amax))
    else:
        scale = largest / amax if amax else 1.0
    values = ((x.detach().float() * scale).clamp(-largest, largest).to(fp8).float() / scale).bfloat16()
    # The delayed quantizer does not describe its tensors, which are laid out as the current one's.
    describer = type(quantizer)
    if kind == "Float8Quantizer":
        from transformer_engine.pytorch import Float8CurrentScalingQuantizer as describer
    inner = {}
    for name, (shape, dtype) in describer.inner_tensor_specs(quantizer, x.shape).items():
        if name.endswith(("_data", "_transpose")):
            data = (values.movedim(-1, 0) if _is_transposed(name, kind) else values).contiguous()
            inner[name] = data.view(torch.int32) if kind == "NVFP4Quantizer" else data  # two values an element
        else:
            inner[name] = torch.ones(shape, dtype=dtype)
    if out is not None:
        vars(out).update(inner)
        return out
    metadata = describer.storage_metadata(quantizer, x.dtype) | {
        "is_tensor": not quantizer.internal,
        "requires_grad": False,
    }
    return metadata["cls"].__tensor_unflatten__(inner, metadata, x.shape, None)


def _is_transposed(name, kind):
    return name in ("_transpose", "_columnwise_data") and not kind.startswith("MXFP8")


def _matrix(x, rowwise):
    """An operand in fp32. As in cuBLAS, a block format must hold the copy that runs along the inner dimension."""
    if not hasattr(x, "get_usages"):
        return x.flatten(0, -2).float()
    if hasattr(x, "_data"):
        name = "_transpose" if x._data is None else "_data"
    else:
        name = "_rowwise_data" if rowwise else "_columnwise_data"
    values = getattr(x, name).view(torch.bfloat16)
    return (values.movedim(0, -1) if _is_transposed(name, type(x).__name__) else values).flatten(0, -2).float()


def _product(a, transpose_a, b, transpose_b):
    """cuBLAS is column-major, so the operands swap places."""
    assert hasattr(a, "get_usages") == hasattr(b, "get_usages"), "only one operand is quantized"
    left, right = _matrix(b, not transpose_b), _matrix(a, transpose_a)
    assert not hasattr(a, "get_usages") or all(size % 16 == 0 for size in (*left.shape, *right.shape))
    return (left.T if transpose_b else left) @ (right.T if transpose_a else right)


@kernel
def generic_gemm(a, transpose_a, b, transpose_b, out, quantizer, dtype, bias, _, with_gelu, gelu_in, grad, *rest, **__):
    y, bias_gradient = _product(a, transpose_a, b, transpose_b), None
    if rest[2]:  # accumulate
        y = y + out
    dtype = _DTYPES[int(dtype)]
    if not transpose_b:
        y = y.view(*b.size()[:-1], -1)
    if bias is not None and grad:
        bias_gradient = _matrix(b, False).sum(0).to(dtype)
    elif bias is not None:
        y = y + bias
    if with_gelu and grad:
        y = dgelu(y, gelu_in.view_as(y), None)
    elif with_gelu:
        y, gelu_in = gelu(y, None), y.to(dtype)
    return quantize(y.to(dtype) if out is None else out.copy_(y), quantizer), bias_gradient, gelu_in, None


@kernel
def te_general_grouped_gemm(a, transpose_a, b, transpose_b, out, dtype, sizes, bias, _, single_output, *rest):
    assert not any(x.is_meta or x.numel() for x in bias)  # a module without biases keeps placeholders on meta
    for x, y, result in zip(a, b, out[0].split(sizes) if single_output else out, strict=True):
        accumulate = rest[4]
        (result.add_ if accumulate else result.copy_)(_product(x, transpose_a, y, transpose_b))
    return bias


@kernel
def split_quantize(x, sizes, quantizers, **options):
    return [quantize(part, quantizer) for part, quantizer in zip(x.split(sizes), quantizers, strict=True)]


@kernel
def fp8_transpose(data, dtype, out):
    return data.movedim(-1, 0).contiguous()


@kernel
def bgrad_quantize(gradient, quantizer):
    return gradient.flatten(0, -2).sum(0), quantize(gradient, quantizer)


@kernel
def fused_amax_and_scale_update_after_reduction(reduced, histories, scales, algorithm, dtype, margin):
    assert (algorithm, margin) == ("max", 0)
    for newest, history, scale in zip(reduced.split([len(s) for s in scales]), histories, scales, strict=True):
        history[0], used = newest, newest != 0
        scale[used] = torch.finfo(_DTYPES[int(dtype)]).max / history.amax(0)[used]
        history[:, used] = history.roll(-1, 0)[:, used]
        history[0] = 0


def _gradients(function, gradient, *inputs):
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        leaves = [x.detach().float().requires_grad_() for x in inputs]
        y = function(*leaves)
        found = torch.autograd.grad(y, leaves, gradient.float().reshape(y.shape))
    return [of_x.to(x.dtype) for of_x, x in zip(found, inputs, strict=True)]


@kernel
def gelu(x, quantizer):
    return quantize(F.gelu(x, approximate="tanh"), quantizer)


@kernel
def dgelu(gradient, x, quantizer):
    return quantize(_gradients(lambda x: gelu(x, None), gradient, x)[0], quantizer)


@kernel
def dbias_dgelu(gradient, x, quantizer):
    return bgrad_quantize(dgelu(gradient, x, None), quantizer)


@kernel
def swiglu(x, quantizer):
    gate, up = x.float().chunk(2, dim=-1)
    return quantize((F.silu(gate) * up).to(x.dtype), quantizer)


@kernel
def dswiglu(gradient, x, quantizer):
    return quantize(_gradients(lambda x: swiglu(x, None), gradient, x)[0], quantizer)


@kernel
def rmsnorm_fwd(x, weight, eps, out, quantizer, dtype, margin, zero_centered):
    assert not zero_centered
    inverse = (x.float().square().mean(-1) + eps).rsqrt()
    return quantize((x * inverse[..., None] * weight).to(x.dtype), quantizer), None, inverse


@kernel
def layernorm_fwd(x, weight, bias, eps, out, quantizer, dtype, margin, zero_centered):
    assert not zero_centered
    variance, mean = torch.var_mean(x.float(), -1, correction=0)
    inverse = (variance + eps).rsqrt()
    return quantize(((x - mean[..., None]) * inverse[..., None] * weight + bias).to(x.dtype), quantizer), mean, inverse


def _norm_gradients(gradient, x, inverse, weight, centred):
    gradient, inverse = gradient.float().reshape(x.shape), inverse.reshape(*x.shape[:-1], 1)
    normed, scaled = x * inverse, gradient * weight
    of_x = scaled - normed * (scaled * normed).mean(-1, keepdim=True) - centred * scaled.mean(-1, keepdim=True)
    found = of_x * inverse, (gradient * normed).flatten(0, -2).sum(0), gradient.flatten(0, -2).sum(0)
    return [one.to(weight.dtype) for one in found]


@kernel
def rmsnorm_bwd(gradient, x, inverse, weight, margin, zero_centered):
    return _norm_gradients(gradient, x, inverse, weight, centred=False)[:2]


@kernel
def layernorm_bwd(gradient, x, mean, inverse, weight, margin, zero_centered):
    return _norm_gradients(gradient, x - mean.reshape(*x.shape[:-1], 1), inverse, weight, centred=True)


@kernel
def get_fused_attn_backend(parameters):
    return extension.NVTE_Fused_Attn_Backend.NVTE_F16_arbitrary_seqlen, ""


def _attend(scale, window, longest, boundaries, q, k, v, sinks=None):
    """cuDNN's window counts the positions before a query. A sink is a key of zeros with a bias, and no value."""
    if q.dim() == 3:
        assert boundaries.dtype == torch.int32 and boundaries.diff().max() <= longest
        spans = zip(*(x[None].split(boundaries.diff().tolist(), dim=1) for x in (q, k, v)), strict=True)
        return torch.cat([_attend(scale, window, None, None, *span, sinks)[0] for span in spans if span[0].numel()])
    q, k, v = (x.transpose(1, 2).float() for x in (q, k, v))
    length = q.size(2)
    visible = torch.ones(length, length, dtype=torch.bool).tril().triu(-length if window[0] < 0 else -window[0])
    bias = torch.where(visible, 0.0, -torch.inf).expand(1, q.size(1), -1, -1)
    if sinks is not None:
        bias = torch.cat([bias, sinks.expand(-1, -1, length, -1)], dim=-1)
        k, v = F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))
    return F.scaled_dot_product_attention(q, k, v, bias, scale=scale, enable_gqa=True).transpose(1, 2)


def _check_attention(layout, mask, dropout, tensors):
    """cuDNN takes its strides from the layout's name, never from the tensors."""
    masks, layouts, varlen = extension.NVTE_Mask_Type, extension.NVTE_QKV_Layout, tensors[0].dim() == 3
    assert (mask, dropout) == (masks.NVTE_PADDING_CAUSAL_MASK if varlen else masks.NVTE_CAUSAL_MASK, 0)
    known = (
        (layouts.NVTE_THD_THD_THD, layouts.NVTE_T3HD) if varlen else (layouts.NVTE_BSHD_BSHD_BSHD, layouts.NVTE_BS3HD)
    )
    packed = (1, 3)[known.index(layout)]
    for x in (x[None] if varlen else x for x in tensors):
        _, length, heads, width = x.shape
        row = packed * heads * width
        assert x.stride()[1:] == (row, width, 1) and (len(x) == 1 or x.stride(0) == length * row), (layout, x.stride())


@kernel
def fused_attn_fwd(*arguments):
    scale, dropout, layout, mask, qkv = arguments[3], arguments[4], arguments[6], arguments[10], arguments[16:19]
    _check_attention(layout, mask, dropout, qkv)
    statistics, random_state = torch.zeros(1), torch.zeros(2)
    window, sinks = arguments[12], [] if arguments[27] is None else [arguments[27]]
    mixed = _attend(scale, window, arguments[0], arguments[14], *qkv, *sinks)
    return [mixed.to(qkv[0].dtype).contiguous(), statistics, random_state, *sinks]


@kernel
def fused_attn_bwd(*arguments):
    scale, dropout, layout, mask, qkv = arguments[2], arguments[3], arguments[5], arguments[12], arguments[19:22]
    _check_attention(layout, mask, dropout, qkv)
    window, sinks, spans = arguments[14], arguments[25][2:], (arguments[0], arguments[17])
    found = _gradients(lambda *inputs: _attend(scale, window, *spans, *inputs), arguments[23], *qkv, *sinks)
    return [*found[:3], None, found[3] if sinks else None]


@kernel
def fused_multi_row_padding(x, out, sizes, new_sizes):
    """Also its inverse: each run of rows is cut or filled with zeros to its new size."""
    for rows, place in zip(x.split(sizes), out.zero_().split(new_sizes), strict=True):
        place[: len(rows)] = rows[: len(place)]


KERNELS["fused_multi_row_unpadding"] = fused_multi_row_padding
