"""One side of a row, in a process of its own. It does a round of work each time that it is asked."""

import importlib
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from harness.config.spec import Spec

_MODULES = {"ours": "ours", "our_bf16": "ours", "transformers": "with_transformers", "torchtitan": "with_torchtitan"}


@dataclass(frozen=True)
class Work:
    call: Callable[[], object]  # one training step, or the serving of every request
    parameters: int


def serve(pipe: Connection, side: str, variant: str, spec: Spec, warmup_calls: int) -> None:
    try:
        from harness.measure.device import open_device

        module, device = importlib.import_module(f"peers.{_MODULES[side]}"), open_device(spec.device, 0)
        importlib.import_module("torch._dynamo")  # 140 MiB, which transformers has loaded by now and any optimizer will
        before = device.peak_memory()["peak_memory_bytes"]
        work: Work = (module.decoding if spec.serves else module.training)(spec, device, variant)
        for _ in range(warmup_calls):
            work.call()
        pipe.send({"parameters": work.parameters})
        while calls := pipe.recv():
            seconds = time_s(work.call, calls, device)
            pipe.send({"time_s": seconds, "memory_bytes": device.peak_memory()["peak_memory_bytes"] - before})
    except Exception as error:
        traceback.print_exc()
        pipe.send({"error": f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"})


def time_s(call: Callable[[], object], calls: int, device: Any) -> float:
    device.synchronize()
    started = time.perf_counter()
    for _ in range(calls):
        call()
    device.synchronize()
    return (time.perf_counter() - started) / calls


def ceilings(kind: str) -> dict[str, float]:
    """A large product and a large copy, the best of several tries. A copy counts the bytes read and written."""
    import torch

    from harness.backends.cpu_kernels import blas_is_slow, onednn_product
    from harness.measure.device import open_device

    device, on_gpu = open_device(kind, 0), kind == "cuda"
    side, size = (8192, 2**30) if on_gpu else (2048, 2**28)
    a, b, c = torch.randn(3, side, side, device=device.torch, dtype=torch.bfloat16 if on_gpu else torch.float32)
    source, target = torch.ones(2, size, device=device.torch, dtype=torch.uint8)
    product: Callable[..., object] = onednn_product if not on_gpu and blas_is_slow() else torch.mm
    calls = (lambda: product(a, b, out=c), lambda: target.copy_(source))
    product_s, copy_s = (min(time_s(call, 50 if on_gpu else 1, device) for _ in range(7)) for call in calls)
    return {"matmul_tflops": 2 * side**3 / product_s / 1e12, "copy_gb_per_s": 2 * size / copy_s / 1e9}


def batches(spec: Spec, device: Any) -> Callable[[], Any]:
    """The same tokens for every side, as [micro-batch, sequence, seq_len + 1]."""
    from harness.data.loader import Loader
    from harness.data.sequences import SyntheticSequences

    return Loader(SyntheticSequences(spec.model.vocab, spec.train.seq_len, spec.seed), spec, 0, device.torch).next


def peer_training(spec: Spec, device: Any, model: Any, loss_of: Callable[[Any, Any], Any]) -> Work:
    """Our optimizer and clipping around a peer's model, with fp32 weights and, below fp32, bf16 autocast."""
    import torch

    from harness.backends.decoder_trainer import ADAM_BETAS, ADAM_EPS

    parameters, train, next_batch = list(model.parameters()), spec.train, batches(spec, device)
    optimizer = torch.optim.AdamW(parameters, train.lr, ADAM_BETAS, ADAM_EPS, train.weight_decay, fused=True)

    def step() -> None:
        (tokens,) = next_batch()
        with torch.autocast(spec.device, torch.bfloat16, enabled=spec.precision.dtype == "bfloat16"):
            loss = loss_of(tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, train.clip_norm, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return Work(step, sum(parameter.numel() for parameter in parameters))
