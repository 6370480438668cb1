"""One side of a row, in a process of its own. It does a round of work each time that it is asked."""

import contextlib
import importlib
import multiprocessing.util
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.config.errors import InputError
from harness.config.megatron import derived_environment
from harness.config.spec import Spec

MEGATRON_LM = "MEGATRON_LM"  # the variable that names a checkout
_MODULES = {
    "ours": "ours",
    "our_bf16": "ours",
    "transformers": "with_transformers",
    "peft": "with_peft",
    "torchtitan": "with_torchtitan",
    "megatron_lm": "with_megatron_lm",
}


@dataclass(frozen=True)
class Work:
    call: Callable[[], object]  # one training step, or the serving of every request
    parameters: int


class _Dismissed(BaseException):
    """No peer's loop catches it."""


class Turns:
    """Times the calls of a loop from inside it, so that a peer can keep a loop of its own."""

    def __init__(self, pipe: Connection, device: Any, warmup_calls: int) -> None:
        self._pipe, self._device, self._left = pipe, device, warmup_calls
        self._calls, self._started, self._memory_before = 0, 0.0, self._peak_bytes()

    def before_call(self, parameters: int) -> None:
        if not self._left:
            self._device.synchronize()
            seconds = time.perf_counter() - self._started
            self._pipe.send(self._round(seconds) if self._calls else {"parameters": parameters})
            self._left = self._calls = self._pipe.recv()
            if not self._calls:
                raise _Dismissed
            self._started = time.perf_counter()
        self._left -= 1

    def _round(self, seconds: float) -> dict[str, float]:
        memory = self._peak_bytes() - self._memory_before
        return {"time_s": seconds / self._calls, "memory_bytes": memory, "others": other_processes(self._device)}

    def _peak_bytes(self) -> int:
        return self._device.peak_memory()["peak_memory_bytes"]


def point_at_megatron_lm(folder: str | None) -> str | None:
    """Names the checkout to every process that this one starts. Gives None if there is none."""
    if not (folder := folder or os.environ.get(MEGATRON_LM)):
        return None
    if not all((Path(folder) / part).exists() for part in ("pretrain_gpt.py", "megatron/core", "megatron/training")):
        raise InputError(f"{folder} is no checkout of NVIDIA/Megatron-LM: it needs pretrain_gpt.py and megatron/")
    os.environ[MEGATRON_LM] = str(Path(folder).resolve())
    return os.environ[MEGATRON_LM]


def serve(pipe: Connection, side: str, variant: str, spec: Spec, warmup_calls: int) -> None:
    """It loads its libraries at once, and leaves the device alone until it is told to start."""
    try:
        module = load(side, spec)
        pipe.send({})
        if pipe.recv():
            _work(module, variant, spec, pipe, warmup_calls)
    except Exception as error:
        traceback.print_exc()
        with contextlib.suppress(OSError):
            pipe.send({"error": f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:600]}"})
    for child in multiprocessing.active_children():
        child.kill()
    multiprocessing.util._exit_function()  # type: ignore[attr-defined]  # gives back the libraries' semaphores
    sys.stdout.flush()
    os._exit(0)  # the next side waits for this one's memory, and an orderly exit takes seconds


def load(side: str, spec: Spec) -> ModuleType:
    os.environ |= derived_environment(spec) | dict(spec.env)
    if spec.backend.name == "megatron":
        if checkout := os.environ.get(MEGATRON_LM):
            sys.path.insert(0, checkout)  # both sides get its Megatron-Core, so that only the loops differ
        from harness.backends.megatron import load_megatron

        load_megatron(on_gpu=spec.device == "cuda")
    module = importlib.import_module(f"peers.{_MODULES[side]}")
    importlib.import_module("torch._dynamo")  # 140 MiB, which transformers has loaded by now and any optimizer will
    return module


def _work(module: ModuleType, variant: str, spec: Spec, pipe: Connection, warmup_calls: int) -> None:
    from harness.backends.stand_ins import install_stand_ins
    from harness.measure.device import open_device
    from harness.measure.null_driver import on_null_gpu

    device = open_device(spec.device, 0)
    if on_null_gpu():
        install_stand_ins(spec)
    turns = Turns(pipe, device, warmup_calls)
    with contextlib.suppress(_Dismissed):
        if hasattr(module, "own_loop"):
            module.own_loop(spec, device, turns.before_call)
            raise RuntimeError("its loop ended before the last round")
        work: Work = (module.decoding if spec.serves else module.training)(spec, device, variant)
        while True:
            turns.before_call(work.parameters)
            work.call()


def other_processes(device: Any) -> int:
    """As many as NVML can see on this GPU."""
    from harness.measure.nvml import NvmlGpu, open_gpu

    gpu = open_gpu(device.uuid) if device.uuid else None
    count = gpu.other_processes() if isinstance(gpu, NvmlGpu) else None
    return count if isinstance(count, int) else 0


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

    from harness.measure.device import open_device

    device, on_gpu = open_device(kind, 0), kind == "cuda"
    side, size = (8192, 2**30) if on_gpu else (2048, 2**28)
    a, b, c = torch.randn(3, side, side, device=device.torch, dtype=torch.bfloat16 if on_gpu else torch.float32)
    source, target = torch.ones(2, size, device=device.torch, dtype=torch.uint8)
    calls = (lambda: torch.mm(a, b, out=c), lambda: target.copy_(source))
    product_s, copy_s = (min(time_s(call, 50 if on_gpu else 1, device) for _ in range(7)) for call in calls)
    return {"matmul_tflops": 2 * side**3 / product_s / 1e12, "copy_gb_per_s": 2 * size / copy_s / 1e9}


def batches(spec: Spec, device: Any) -> Callable[[], Any]:
    """The same tokens for every side, as [micro-batch, sequence, seq_len + 1], or the same packs."""
    from harness.data.loader import Loader, PackLoader
    from harness.data.packs import SyntheticPacks
    from harness.data.sequences import SyntheticSequences

    if spec.fine_tunes:
        return PackLoader(SyntheticPacks(spec), spec, 0, device.torch).next
    return Loader(SyntheticSequences(spec.model.vocab, spec.train.seq_len, spec.seed), spec, 0, device.torch).next


def peer_training(spec: Spec, device: Any, model: Any, loss_of: Callable[..., Any]) -> Work:
    """Our optimizer and clipping around a peer's model, with fp32 trained weights and, below fp32, bf16 autocast.

    `loss_of` takes a pass's inputs and targets, or in fine-tuning its `Batch`.
    """
    import torch

    from harness.backends.decoder_trainer import ADAM_BETAS, ADAM_EPS

    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    train, next_batch = spec.train, batches(spec, device)
    optimizer = torch.optim.AdamW(parameters, train.lr, ADAM_BETAS, ADAM_EPS, train.weight_decay, fused=True)

    def step() -> None:
        batch = next_batch()
        # Autocast keeps its bf16 copies of the weights until the outermost context ends, so a step casts them once.
        with torch.autocast(spec.device, enabled=False):
            for each in batch:
                given = [each] if spec.fine_tunes else [each[:, :-1].contiguous(), each[:, 1:].contiguous()]
                with torch.autocast(spec.device, torch.bfloat16, enabled=spec.precision.dtype == "bfloat16"):
                    loss = loss_of(*given)
                (loss / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(parameters, train.clip_norm, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return Work(step, sum(parameter.numel() for parameter in model.parameters()))
