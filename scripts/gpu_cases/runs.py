"""Cases that drive `harness run` as a user does."""

import contextlib
import math
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

from gpu_cases.framework import Figures, Node, expect

MAX_POWER_GAP = 0.03
# Small enough to compile quickly, and wide enough for every kernel's tiles.
SMALL = "model.hidden=512 model.head_dim=128 train.seq_len=512 train.lr=3e-4 train.steps=30"
# The timed jobs. Each measures for over five seconds on an H100, by assumption, which its power needs.
DENSE_PROXY = "model=llama31_8b model.layers=8 train.global_batch=2 train.steps=24 train.warmup=4"
MOE_PROXY = "model=qwen3_30b_a3b model.layers=4 train.micro_batch=2 precision=bf16 train.steps=24 train.warmup=4"
TWO_LAYERS = "model=llama32_1b model.layers=2 train.global_batch=2"
_HEADLINE = ("tokens_per_s", "mfu", "peak_memory_bytes", "power_w", "compile_s", "quantized_gemms")


def headline(node: Node, result: dict[str, Any]) -> Figures:
    losses = result["metrics"]["losses"]
    node.judge("the loss falls", losses[-1] < losses[0], f"the loss went from {losses[0]} to {losses[-1]}")
    # Beside other cases, the GPU's energy is not this job's.
    wrong = {"above_peak", "recompiled", *["energy_mismatch"] * (not node.shared)} & set(result["flags"])
    expect(not wrong, " ".join(result["findings"][flag] for flag in wrong))
    return {name: result["metrics"][name] for name in _HEADLINE} | {"flags": result["flags"]}


def loss_gap(first: dict[str, Any], second: dict[str, Any]) -> float:
    """The largest relative gap between two loss curves."""
    return max(abs(a - b) / a for a, b in zip(first["metrics"]["losses"], second["metrics"]["losses"], strict=True))


def judge_losses(node: Node, first: dict[str, Any], second: dict[str, Any], most: float) -> float:
    gap = loss_gap(first, second)
    node.judge("the losses agree", gap < most, f"the losses differ by {gap:.2%}")
    return gap


@contextlib.contextmanager
def _nvidia_smi_power() -> Iterator[list[tuple[float, str, str]]]:
    """(time, UUID, watts) for every GPU, ten times a second."""
    samples: list[tuple[float, str, str]] = []
    query = ["nvidia-smi", "--query-gpu=uuid,power.draw", "--format=csv,noheader,nounits", "-lms", "100"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as process:

        def read() -> None:
            for row in process.stdout or ():
                uuid, _, watts = row.partition(",")
                samples.append((time.time(), uuid.strip(), watts.strip()))

        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield samples
        finally:
            process.terminate()
            reader.join()


def default_job(node: Node) -> Figures:
    if not node.gpu:
        result = node.run()
        expect(result["metrics"]["power_w"] is None and "cpu" in result["flags"], "a CPU run must have no power")
        return headline(node, result)
    with contextlib.ExitStack() as stack:
        samples = [] if node.null_gpu else stack.enter_context(_nvidia_smi_power())
        result = node.run()
    metrics, figures = result["metrics"], headline(node, result)
    node.judge("power is measured", metrics["power_w"], f"no power: {result['missing'].get('power_w')}")
    start, uuid = result["method"]["window_started_unix_s"], result["system"]["ranks"][0]["uuid"]
    # nvidia-smi gives the mean of the last second, so its first second is left out.
    inside = [float(w) for at, gpu, w in samples if gpu.endswith(uuid) and start + 1 < at < start + metrics["window_s"]]
    theirs_w = fmean(inside or [math.nan])
    figures |= {"nvidia_smi_power_w": theirs_w, "attention_kernel": result["method"]["attention_kernel"]}
    agrees = abs(metrics["power_w"] / theirs_w - 1) < MAX_POWER_GAP
    node.judge("power is nvidia-smi's", agrees, f"power differs from nvidia-smi's: {figures}")
    return figures


def moe_proxy(node: Node) -> Figures:
    return headline(node, node.run(*node.sized(MOE_PROXY, "model=tiny_moe precision=bf16 train.steps=8")))


def timed_case(overrides: str) -> Callable[[Node], Figures]:
    return lambda node: headline(node, node.run(*overrides.split()))


def fp8_speed(node: Node) -> Figures:
    sizes = node.sized(DENSE_PROXY, "model=tiny train.steps=8")
    bf16, fp8 = (headline(node, node.run(*sizes, f"precision={name}")) for name in ("bf16", "fp8cs"))
    return {"bf16": bf16, "fp8cs": fp8, "speed_ratio": fp8["tokens_per_s"] / bf16["tokens_per_s"]}


def compiled_matches_eager(node: Node) -> Figures:
    job = ["model=tiny_moe", "precision=bf16", *node.sized(SMALL, "train.steps=4")]
    eager = node.run(*job, "train.compile=false")
    return {"loss_gap": judge_losses(node, eager, node.run(*job, "train.compile=true", "train.recompute=full"), 0.02)}


def sharded(node: Node) -> Figures:
    job = ["model=tiny_moe", "precision=bf16", *node.sized(SMALL, "train.steps=4")]
    two = node.run(*job, "gpus=2")
    gap = judge_losses(node, node.run(*job), two, 0.02)
    used = {rank["uuid"] for rank in two["system"]["ranks"]}
    node.judge("each rank has its own GPU", not node.gpu or len(used) == 2, "both ranks used one GPU")
    return {"loss_gap": gap}


def out_of_memory(node: Node) -> Figures:
    # Each asks for a terabyte or more in one allocation.
    sizes = node.sized(
        "model.hidden=65536 train.seq_len=65536 train.micro_batch=256 train.global_batch=256",
        "model.hidden=8 model.ffn=1000000 model.layers=1 train.seq_len=4096 train.micro_batch=64 train.global_batch=64",
    )
    return {"error": node.run("model=tiny", "train.compile=false", *sizes, status="oom")["error"]}


def interrupt(node: Node) -> Figures:
    warmup = 2
    command = node.command("model=tiny", "train.compile=false", "train.steps=100000", f"train.warmup={warmup}")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        steps = (re.match(r"step (\d+)/", row) for row in process.stderr or ())
        next((step for step in steps if step and int(step[1]) > warmup), None)
        process.send_signal(signal.SIGTERM)
        result = node.read(process.communicate()[0])
    expect(result["status"] == "interrupted", f"it ended as {result['status']}: {result['error']}")
    expect("partial" not in result["flags"], "the ranks did not report")
    node.judge("it has a speed", result["metrics"]["tokens_per_s"], "the measured steps gave no speed")
    return {"steps_measured": result["metrics"]["steps_measured"]}


def attention_kernels(node: Node) -> Figures:
    figures = {}
    for kernel in ("cudnn", "flash"):
        result = node.run(*TWO_LAYERS.split(), f"train.attention={kernel}")
        expect(result["method"]["attention_kernel"] == kernel, f"{result['method']['attention_kernel']} ran")
        figures[kernel] = headline(node, result)
    return figures


def precision_case(backend: str, precision: str) -> Callable[[Node], Figures]:
    def check(node: Node) -> Figures:
        figures = {}
        for model in node.sized("tiny tiny_moe", "tiny_moe"):
            job = [f"model={model}", *node.sized(SMALL, "train.steps=6")]
            bf16 = node.run(*job, "precision=bf16", "train.compile=false")
            low = node.run(*job, f"backend={backend}", f"precision={precision}")
            last_bf16, last_low = bf16["metrics"]["losses"][-1], low["metrics"]["losses"][-1]
            gap = abs(last_low / last_bf16 - 1)
            follows = 0 < gap < (0.05 if precision == "nvfp4" else 0.02)
            node.judge("the loss follows bf16's", follows, f"{model} ends at {last_low}, bf16 at {last_bf16}")
            expect(not node.gpu or "emulated" not in low["flags"], "the format was emulated")
            figures[model] = headline(node, low) | {"loss_gap": gap}
        return figures

    return check


def te_sharded(node: Node) -> Figures:
    job = ["model=tiny_moe", "backend=te", "precision=fp8ds", "precision.last_layers_bf16=1", *SMALL.split()]
    two = node.run(*job, "gpus=2", "train.recompute=full", "precision.report_error=true")
    return {"loss_gap": judge_losses(node, node.run(*job), two, 0.05)}


def emulated(node: Node) -> Figures:
    result = node.run("model=tiny_moe", "precision=nvfp4", "precision.emulate=true", "train.compile=false")
    expect("emulated" in result["flags"], "the run passes for a real one")
    node.judge("it has no MFU", result["metrics"]["mfu"] is None, "an emulated run has an MFU")
    return headline(node, result)
