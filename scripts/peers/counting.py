"""Counts one step of one side, on the null GPU: `python -m peers.counting SIDE VARIANT OVERRIDE...` prints JSON."""

import json
import os
import sys
from typing import Any

import torch
import torch._inductor.config

from harness.backends.stand_ins import install_stand_ins
from harness.config.compose import compose_spec
from harness.config.spec import Spec
from harness.estimate.parameters import total_parameters
from harness.measure.device import open_device
from harness.measure.null_driver import launches, on_null_gpu
from peers import sides
from peers.traffic import Traffic, is_gemm


def count(side: str, variant: str, spec: Spec) -> dict[str, Any]:
    module, device = sides.load(side, spec), open_device("cuda", 0)
    install_stand_ins(spec)
    torch._inductor.config.benchmark_kernel = True
    work = (module.decode_step if spec.serves else module.training)(spec, device, variant)
    if work.parameters != total_parameters(spec.model):
        raise SystemExit(f"it has {work.parameters:,} parameters, and ours {total_parameters(spec.model):,}")
    work.call()  # compiles, and makes the optimizer's state
    device.forget_peak_memory()
    before = launches()
    work.call()
    launched, peak = launches() - before, device.peak_memory()["peak_memory_bytes"]
    traffic, before = Traffic("cuda", launches), launches()
    with traffic.with_triton():
        work.call()
    # A library's own extension launches kernels whose operands are out of sight.
    seen = traffic.launches.total() == launches() - before
    kernels = {
        name: {"bytes": moved, "launches": traffic.launches[name], "gemm": is_gemm(name)}
        for name, moved in traffic.bytes.most_common()
    }
    return {
        "launches": launched,
        "peak_memory_bytes": peak,
        "non_gemm_bytes": traffic.other_bytes if seen else None,
        "gemm_bytes": traffic.gemm_bytes if seen else None,
        "kernels": kernels,
    }


if __name__ == "__main__":
    if not on_null_gpu():
        raise SystemExit("this runs on the null GPU only. Use scripts/bench_counts.py.")
    side, variant, *overrides = sys.argv[1:]
    print(json.dumps(count(side, variant, compose_spec(overrides))), flush=True)
    os._exit(0)
