"""Sets the memory estimate against tracked training steps on a CPU, and prints a row for each job.

    python scripts/check_memory.py [WORD ...]    only the jobs whose overrides hold one of the words

Each job is the real trainer, as one rank of a fake process group. The figure is the peak of its second step, when
the optimizer's state exists. Exits 1 if an estimate is off by more than 10%.
"""

import contextlib
import functools
import itertools
import logging
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorConverter, FakeTensorMode, unset_fake_temporarily
from torch.distributed import device_mesh
from torch.distributed.tensor import DTensor
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from harness.backends import fused_wgrad, make_trainer, sharding
from harness.config.compose import compose_spec
from harness.config.spec import Spec
from harness.data.batch import Batch, Packing
from harness.estimate.memory import memory_plan
from harness.measure.device import Device
from harness.precision.gradient_sum import GradientSum

TOLERANCE = 0.10
_LLAMA = "model=llama31_8b model.layers=4 train.seq_len=8192"
_MOE = "model=qwen3_30b_a3b model.layers=3 train.seq_len=4096"
_SMALL = "model.layers=4 model.vocab=2048 train.seq_len=128 train.micro_batch=4"
_MEGATRON = "backend=megatron model.layers=8 model.vocab=4096 train.seq_len=128 train.micro_batch=2"
_LORA = "workload=finetune finetune.method=lora"
# Megatron comes last, because it redirects torch.cuda for the rest of the process.
JOBS = (
    "model=llama32_1b model.layers=4 train.seq_len=8192 train.micro_batch=2 train.global_batch=4",
    "model=qwen3_0_6b model.layers=4 train.seq_len=4096 train.micro_batch=4 train.global_batch=4 precision=fp32",
    "model=gpt3_175b model.layers=2 train.seq_len=2048 train.micro_batch=16 train.global_batch=1024 gpus=64",
    f"{_LLAMA} train.micro_batch=1 train.global_batch=16 gpus=8",
    f"{_LLAMA} train.micro_batch=2 train.global_batch=16 gpus=8 parallel.reshard_after_forward=false",
    f"{_LLAMA} train.micro_batch=4 train.global_batch=64 gpus=8 parallel.replicas=2 train.recompute=selective",
    f"{_LLAMA} train.micro_batch=8 train.global_batch=64 gpus=8 train.recompute=full",
    f"{_LLAMA} train.micro_batch=4 train.global_batch=32 gpus=8 precision=fp8cs",
    f"{_MOE} train.micro_batch=8 train.global_batch=8",
    f"{_MOE} train.micro_batch=8 train.global_batch=128 gpus=16 train.recompute=full",
    "model=qwen3_next_80b_a3b model.layers=4 train.seq_len=4096 train.micro_batch=4 train.global_batch=128 gpus=32",
    f"workload=finetune {_LLAMA} train.micro_batch=4 train.global_batch=32 gpus=8",
    f"{_LORA} {_LLAMA} train.micro_batch=2 train.global_batch=4",
    f"{_LORA} {_MOE} train.micro_batch=8 train.global_batch=8 finetune.targets=[all]",
    f"{_LORA} model=qwen3_next_80b_a3b model.layers=4 train.seq_len=4096 train.micro_batch=4 train.global_batch=4",
    f"model=tiny {_SMALL} train.global_batch=8 train.compile=true",
    f"model=tiny_moe {_SMALL} train.global_batch=8 train.compile=true",
    f"model=tiny {_SMALL} train.global_batch=4 train.compile=true precision=fp8cs",
    "model=tiny_moe model.layers=8 train.seq_len=32 train.micro_batch=1 train.global_batch=1 train.compile=true",
    f"model=tiny {_MEGATRON} train.global_batch=8 gpus=4",
    f"model=tiny {_MEGATRON} train.global_batch=4 gpus=4 parallel.tp=2",
    f"model=tiny {_MEGATRON} train.global_batch=12 gpus=4 parallel.pp=4",
    f"model=tiny {_MEGATRON} train.global_batch=8 gpus=2 parallel.pp=2 parallel.vp=2 parallel.split=Et|ttt|ttt|tL",
    f"model=tiny {_MEGATRON} train.global_batch=8 gpus=4 train.recompute=full",
    # The deeper MoE comes first: Megatron sizes its table of balancing losses once a process.
    f"model=tiny_next {_MEGATRON} train.global_batch=8 gpus=2 parallel.pp=2 train.routing=balanced",
    f"model=tiny_moe {_MEGATRON} train.global_batch=8 gpus=4 parallel.ep=4 train.routing=balanced",
)


class LiveStorages(TorchDispatchMode):
    """Counts the bytes of every storage that an operator returns, until it is freed."""

    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = 0
        self._sizes: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if DTensor in types:
            return NotImplemented  # it comes back here as operators on the local shards
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                self._note(tensor.untyped_storage())
        return result

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        resize = torch.UntypedStorage.resize_

        def resized(storage: torch.UntypedStorage, size: int) -> None:  # how FSDP frees gathered weights
            resize(storage, size)
            self._note(storage)

        with mock.patch.object(torch.UntypedStorage, "resize_", resized), self:
            yield

    def _note(self, storage: torch.UntypedStorage) -> None:
        key = id(storage)
        if key not in self._sizes:
            weakref.finalize(storage, self._forget, key)
        self.live += storage.nbytes() - self._sizes.get(key, 0)
        self._sizes[key] = storage.nbytes()
        self.peak = max(self.peak, self.live)

    def _forget(self, key: int) -> None:
        self.live -= self._sizes.pop(key)


class _Unfilled:
    def fill(self, name: str, rows: torch.Tensor, first_row: int) -> None:
        rows.fill_(0.01)


class _FakeTensorDevice(Device):
    def kernels(self, spec: Spec) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()


def job_spec(overrides: str) -> Spec:
    return compose_spec(["device=cpu", "precision=bf16", *overrides.split()])


def tracked_bytes(spec: Spec) -> int:
    """On the fullest pipeline rank."""
    return max(_rank_peak(spec, rank) for rank in range(0, spec.gpus, spec.gpus // spec.parallel.pp))


def _rank_peak(spec: Spec, rank: int) -> int:
    with contextlib.ExitStack() as stack:
        if spec.gpus > 1:
            dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=spec.gpus)
            stack.callback(_leave_groups, spec)
        if spec.train.compile:
            return _allocator_peak(spec)
        fake = spec.backend.name == "torch"  # Megatron reads values, so it gets real tensors and a small model
        if fake:
            stack.enter_context(_on_fake_tensors())
        tracker = LiveStorages()
        stack.enter_context(tracker.watching())
        step = _stepper(spec, _FakeTensorDevice() if fake else Device())
        step()
        tracker.peak = tracker.live
        step()
        return tracker.peak


@contextlib.contextmanager
def _on_fake_tensors() -> Iterator[None]:
    make_mesh = device_mesh.init_device_mesh

    def real_mesh(*arguments: Any, **options: Any) -> Any:
        with unset_fake_temporarily():
            return make_mesh(*arguments, **options)

    with (
        mock.patch.object(device_mesh, "init_device_mesh", real_mesh),
        # A module cannot convert a fake parameter while this memo refers to it.
        mock.patch.object(FakeTensorConverter, "set_tensor_memo", lambda *_: None),
        FakeTensorMode(allow_non_fake_inputs=True),
        _summing_fake_gradients(),
    ):
        yield


@contextlib.contextmanager
def _summing_fake_gradients() -> Iterator[None]:
    """Fake tensors skip an operator's body, so the fused layers would get no gradient and no optimizer state."""
    sums: dict[Any, GradientSum] = {}

    def noted(*arguments: Any) -> GradientSum:
        gradients = GradientSum(*arguments)
        sums[gradients.handle] = gradients
        return gradients

    def claim(handle: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        sums[handle].claim()
        return torch.empty_like(handle)

    with (
        mock.patch.object(sharding, "GradientSum", noted),
        mock.patch.multiple(fused_wgrad, sum_product=claim, sum_grouped_product=claim),
    ):
        yield


def _allocator_peak(spec: Spec) -> int:
    """Compiled code allocates past the dispatcher, so the profiler reports on the allocator itself."""
    _stepper(spec, Device())()  # compiles
    with torch.profiler.profile(profile_memory=True) as profile:
        step = _stepper(spec, Device())
        step()
        step()
    events = profile.profiler.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return int(max(itertools.accumulate(size for _, size in changes)))


def _stepper(spec: Spec, device: Device) -> Callable[[], object]:
    trainer = make_trainer(spec, device, _Unfilled())
    batch = torch.randint(spec.model.vocab, (spec.micro_batches, spec.train.micro_batch, spec.train.seq_len + 1))
    return functools.partial(trainer.step, _packed(batch) if spec.fine_tunes else batch, lr=0.0)


def _packed(tokens: torch.Tensor) -> Batch:
    """Each row is one example. What a step keeps does not depend on their lengths."""
    batch = Batch.of(tokens)
    passes, rows, length = batch.tokens.shape
    boundaries = np.tile(np.arange(rows + 1, dtype=np.int32) * length, (passes, 1))
    packing = Packing(
        torch.arange(length).repeat(passes, rows, 1), torch.tensor(boundaries.tolist()).int(), boundaries, length
    )
    return Batch(batch.tokens, batch.targets, torch.full(batch.tokens.shape, 1 / (rows * length)), packing)


def _leave_groups(spec: Spec) -> None:
    if spec.backend.name == "megatron":
        from megatron.core import parallel_state

        parallel_state.destroy_model_parallel()
    dist.destroy_process_group()


def main(words: list[str]) -> int:
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)  # Megatron on a CPU warns in every layer
    print("| Job | Tracked, MiB | Estimate, MiB | Error | Activations and logits |\n|---|--:|--:|--:|--:|")
    worst = 0.0
    for job in JOBS:
        if words and not any(word in job for word in words):
            continue
        spec = job_spec(job)
        plan, tracked = memory_plan(spec), tracked_bytes(spec)
        error, share = plan.total / tracked - 1, (plan.parts["activations"] + plan.parts["logits"]) / plan.total
        name = job.replace("train.", "").replace("parallel.", "").replace("model.", "").replace("|", r"\|")
        print(f"| `{name}` | {tracked / 2**20:,.1f} | {plan.total / 2**20:,.1f} | {error:+.1%} | {share:.0%} |")
        sys.stdout.flush()
        worst = max(worst, abs(error))
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
