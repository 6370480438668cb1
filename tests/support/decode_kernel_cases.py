"""The serving kernels without a GPU: `interpret` runs them in Python, and `compile` builds them for real GPUs."""

import os
import sys

os.environ["TRITON_INTERPRET"] = str(int(sys.argv[1] == "interpret"))

import torch

from harness.backends.serving import decode_kernel, latent_decode, latent_kernel, packed_attention, packed_kernel
from harness.backends.serving.caches import attend_on_cpu
from tests.support.triton_compiling import Compiling
from tests.support.triton_interpreting import allow_tensors_as_loop_bounds


def interpret(heads, key_heads, dim, capacity, places, dtype, sinks=None):
    torch.manual_seed(0)
    positions, q = torch.tensor(places), torch.randn(len(places), heads, dim)
    k, v = torch.randn(2, len(places), key_heads, dim).to(dtype)
    exact = list(torch.randn(2, len(places), key_heads, capacity, dim).to(dtype))
    unfilled = (torch.arange(capacity) >= positions[:, None])[:, None, :, None]
    ours = [cache.float().masked_fill(unfilled, torch.nan).to(dtype) for cache in exact]  # reading one would show
    mixed = decode_kernel.append_and_attend(q, k, v, *ours, positions, sinks)
    torch.testing.assert_close(mixed, attend_on_cpu(q, k, v, *exact, positions, sinks), rtol=1e-4, atol=1e-5)
    for cache, expected in zip(ours, exact, strict=True):
        for row, place in enumerate(places):
            assert torch.equal(cache[row, :, : place + 1].float(), expected[row, :, : place + 1].float())
            assert cache[row, :, place + 1 :].float().isnan().all()


def compile_for(capability, heads, key_heads, dim, dtype, cache_dtype, sinks=None):
    kernels = {name: getattr(decode_kernel, name) for name in ("attend_to_part", "join_parts")}
    vars(decode_kernel).update({name: Compiling(kernel, capability) for name, kernel in kernels.items()})
    new, cache = (torch.empty(2, key_heads, *shape, dtype=cache_dtype) for shape in ((dim,), (2500, dim)))
    q = torch.empty(2, heads, dim, dtype=dtype)
    decode_kernel.append_and_attend(q, new, new, cache, cache, torch.arange(2), sinks)
    vars(decode_kernel).update(kernels)


def interpret_latent(heads, rank, rotary, capacity, places, dtype):
    torch.manual_seed(0)
    positions, q = torch.tensor(places), torch.randn(len(places), heads, rank + rotary)
    new, cache = (torch.randn(len(places), length, rank + rotary).to(dtype) for length in (1, capacity))
    exact = latent_decode.attend_on_cpu(q, new, cache, positions, rank, 0.2)
    unfilled = cache.float().masked_fill((torch.arange(capacity) > positions[:, None])[..., None], torch.nan).to(dtype)
    torch.testing.assert_close(latent_kernel.attend(q, unfilled, positions, rank, 0.2), exact, rtol=1e-4, atol=1e-5)


def compile_latent_for(capability, dtype, cache_dtype):
    kernels = {name: getattr(latent_kernel, name) for name in ("attend_to_latents", "join_latent_parts")}
    vars(latent_kernel).update({name: Compiling(kernel, capability) for name, kernel in kernels.items()})
    q, cache = torch.empty(2, 16, 576, dtype=dtype), torch.empty(2, 2500, 576, dtype=cache_dtype)
    latent_kernel.attend(q, cache, torch.arange(2), 512, 0.1)
    vars(latent_kernel).update(kernels)


def interpret_packed(dims, capacity, cached, lengths, dtype, sinks=None):
    """The first piece follows `cached` tokens, and the ring is as long as the window."""
    torch.manual_seed(0)
    positions = torch.cat([torch.arange(length) + cached * (n == 0) for n, length in enumerate(lengths)])
    q, k, v = (torch.randn(len(positions), *shape) for shape in ((4, dims[0]), (2, dims[0]), (2, dims[1])))
    rings = [torch.randn(capacity, 2, dim) for dim in dims]
    for ring in rings:
        ring[cached:] = torch.nan  # reading one would show
    operands = q, k, v, *(ring.to(dtype).transpose(0, 1) for ring in rings), positions, capacity, 0.2, sinks
    exact = packed_attention.attend_on_cpu(*operands)
    torch.testing.assert_close(packed_kernel.attend(*operands), exact, rtol=1e-4, atol=1e-5)


def compile_packed_for(capability, dims, dtype, cache_dtype, sinks=None):
    kernel = packed_kernel.attend_to_pieces
    packed_kernel.attend_to_pieces = Compiling(kernel, capability)
    q, k, v = (torch.empty(512, 8, dim, dtype=dtype) for dim in (dims[0], *dims))
    rings = (torch.empty(8, 2500, dim, dtype=cache_dtype) for dim in dims)
    packed_kernel.attend(q, k, v, *rings, torch.arange(512), 2500, 0.1, sinks)
    packed_kernel.attend_to_pieces = kernel


if sys.argv[1] == "interpret":
    allow_tensors_as_loop_bounds()
    interpret(6, 2, 24, 200, [0, 1, 64, 199], torch.float32)
    interpret(2, 1, 32, 70, [65, 3], torch.float8_e4m3fn)
    interpret_latent(18, 24, 6, 200, [0, 64, 199], torch.float32)
    interpret(4, 2, 16, 65, [3, 64, 65, 200], torch.float32, sinks=torch.arange(4.0))  # a window, which wraps
    interpret_packed((24, 16), 200, 45, [70, 1, 30, 1, 1], torch.float32)
    interpret_packed((16, 16), 40, 90, [75, 3], torch.float8_e4m3fn, sinks=torch.arange(4.0))
    interpret_packed((16, 16), 9, 0, [5], torch.float32)
    decode_kernel._MAX_SPLITS = 1  # several blocks in one part
    interpret(1, 1, 16, 200, [150], torch.float32)
    interpret_latent(2, 32, 16, 200, [150], torch.float8_e4m3fn)
else:
    compile_packed_for(89, (128, 128), torch.bfloat16, torch.float8_e4m3fn, torch.empty(8, dtype=torch.bfloat16))
    compile_packed_for(100, (192, 128), torch.bfloat16, torch.bfloat16)
    compile_latent_for(90, torch.bfloat16, torch.bfloat16)
    compile_latent_for(100, torch.bfloat16, torch.float8_e4m3fn)
    compile_for(90, 32, 8, 128, torch.bfloat16, torch.bfloat16)
    compile_for(100, 64, 4, 128, torch.bfloat16, torch.float8_e4m3fn)
    compile_for(90, 64, 8, 64, torch.bfloat16, torch.bfloat16, torch.empty(64, dtype=torch.bfloat16))
    compile_for(89, 16, 2, 256, torch.bfloat16, torch.bfloat16)
    compile_for(80, 4, 2, 64, torch.float32, torch.float32)
