"""Gives Megatron's DeltaNet the host's copy of a pack's boundaries, which it and fla would read from the device."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch

from harness.backends.megatron import schedule
from harness.data.batch import Batch

_DELTA_NET = "megatron.core.ssm.gated_delta_net"  # one module in older releases, and a package in later ones


def read_boundaries_on_the_host() -> None:
    inputs_of = schedule.packed_inputs

    def with_host_copy(one_pass: Batch) -> dict[str, Any]:
        inputs = inputs_of(one_pass)
        inputs["boundaries"].on_host = one_pass.packing and torch.from_numpy(one_pass.packing.host_boundaries)
        return inputs

    vars(schedule)["packed_inputs"] = with_host_copy
    importlib.import_module(_DELTA_NET)
    for module in [module for name, module in sys.modules.items() if name.startswith(_DELTA_NET)]:
        for name in {"causal_conv1d", "chunk_gated_delta_rule"} & vars(module).keys():
            vars(module)[name] = functools.partial(_told, vars(module)[name])


def _told(kernel: Callable[..., Any], *operands: Any, cu_seqlens: Any, **options: Any) -> Any:
    return kernel(*operands, cu_seqlens=cu_seqlens, **options | {"cu_seqlens_cpu": cu_seqlens.on_host})
