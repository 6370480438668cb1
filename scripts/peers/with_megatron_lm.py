"""Megatron-LM's pretrain_gpt.py, run as the program that it is: its arguments, data loader, step and loop."""

import argparse
import multiprocessing
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from megatron.core.datasets import utils as dataset_utils
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.training import arguments, training  # type: ignore[import-not-found, unused-ignore]

from harness.backends.megatron.configs import build_configs
from harness.config.spec import Spec
from harness.data.sequences import SyntheticSequences
from harness.measure.device import Device
from peers.megatron_flags import command_line, differences
from peers.sides import MEGATRON_LM


class _OurTokens(torch.utils.data.Dataset):
    """In place of its mock data, whose index needs a C++ helper to be built inside the checkout."""

    def __init__(self, spec: Spec, size: int) -> None:
        self._sequences, self._size = SyntheticSequences(spec.model.vocab, spec.train.seq_len, spec.seed), size
        self._fixed = {"loss_mask": torch.ones(spec.train.seq_len), "position_ids": torch.arange(spec.train.seq_len)}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        tokens = torch.from_numpy(self._sequences.sequence(index))
        return {"tokens": tokens[:-1], "labels": tokens[1:], **self._fixed}


def own_loop(spec: Spec, device: Device, before_step: Callable[[int], None]) -> None:
    ours, script = build_configs(spec, with_te=True), str(Path(os.environ[MEGATRON_LM], "pretrain_gpt.py"))
    flags = command_line(spec, ours, arguments.add_megatron_arguments(argparse.ArgumentParser()))
    print("pretrain_gpt.py", *flags, flush=True)
    train_step, parameters = training.train_step, 0

    def watched_step(forward: Any, data: Any, chunks: Any, optimizer: Any, *others: Any, **options: Any) -> Any:
        nonlocal parameters
        if not parameters:
            (chunk,) = chunks
            if unequal := differences(ours, (chunk.config, chunk.ddp_config, optimizer.config)):
                raise ValueError(f"its settings are not ours (ours, its): {unequal}")
            parameters = sum(parameter.numel() for parameter in chunk.parameters())
        before_step(parameters)
        return train_step(forward, data, chunks, optimizer, *others, **options)

    def datasets(builder: Any) -> list[Any]:
        return [_OurTokens(spec, builder.sizes[0]), None, None]

    multiprocessing.set_start_method("fork", force=True)  # its loader's workers cannot be spawned, as this process was
    # A group that is already there spares it a rendezvous, which would listen on every address.
    torch.distributed.init_process_group(device.collectives, store=torch.distributed.HashStore(), rank=0, world_size=1)
    with (
        mock.patch.object(sys, "argv", [script, *flags]),
        mock.patch.object(training, "train_step", watched_step),
        mock.patch.object(dataset_utils, "compile_helpers"),
        mock.patch.object(BlendedMegatronDatasetBuilder, "build", datasets),
    ):
        runpy.run_path(script, run_name="__main__")
