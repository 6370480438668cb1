"""The memory estimate and the null GPU's peak, each against the allocator's, on the paths that a CPU cannot track."""

import importlib.util
import shutil

from gpu_cases import warmups
from gpu_cases.framework import Figures, Node, expect

TOLERANCE = 0.10
REHEARSAL_TOLERANCE = 0.03  # the same allocations, less the workspaces of cuDNN and cuBLAS
_STEPS = "train.steps=3 train.warmup=1 train.seq_len=4096 train.micro_batch=2 train.global_batch=4"
_DENSE, _MOE = "model=llama32_1b model.layers=8", "model=qwen3_30b_a3b model.layers=2 model.experts=32"
LARGEST = f"{_DENSE} train.compile=false {_STEPS}"
WARMUPS = tuple(warmups.training(f"{job} {_STEPS}") for job in (_DENSE, _MOE))


def check(node: Node) -> Figures:
    from harness.config.spec import Spec, from_dict
    from harness.estimate.capacity import runtime_bytes
    from harness.estimate.memory import memory_plan

    figures: Figures = {}
    for name, job in _jobs(node).items():
        result = node.run(*job.split(), *_STEPS.split())
        spec, metrics = from_dict(Spec, result["config"]), result["metrics"]
        total = memory_plan(spec).total
        figures[name] = {
            "error": (total - runtime_bytes(spec)) / metrics["peak_memory_bytes"] - 1,
            "estimate_bytes": total,
            **{key: metrics.get(key) for key in ("peak_memory_bytes", "peak_reserved_bytes", "nvml_memory_bytes")},
        }
    errors = {name: round(row["error"], 3) for name, row in figures.items()}
    expect(all(abs(error) <= TOLERANCE for error in errors.values()), f"the estimates are off by {errors}")
    return figures


def against_rehearsal(node: Node) -> Figures:
    figures: Figures = {}
    for name, job in _jobs(node).items():
        overrides = [*job.split(), *_STEPS.split()]
        real = node.run(*overrides)
        rehearsed = node.run(*overrides, f"hardware={real['config']['hardware']['name']}", verb="rehearse")
        expect(rehearsed["basis"] == "rehearsed", f"harness rehearse gave a {rehearsed['basis']} result")
        real_bytes, rehearsed_bytes = (result["metrics"]["peak_memory_bytes"] for result in (real, rehearsed))
        figures[name] = {
            "error": rehearsed_bytes / real_bytes - 1,
            "peak_memory_bytes": real_bytes,
            "rehearsed_bytes": rehearsed_bytes,
        }
    close = all(abs(row["error"]) <= REHEARSAL_TOLERANCE for row in figures.values())
    node.judge("the rehearsed peak is a real GPU's", close, f"the rehearsed peaks are off: {figures}")
    return figures


def needs_compiler(node: Node) -> str | None:
    return None if shutil.which("cc") or shutil.which("gcc") else "the null GPU needs a C compiler"


def _jobs(node: Node) -> dict[str, str]:
    from harness.config.support import has_compiled_te

    precision = "precision=fp8cs" if node.capability >= 8.9 else "precision=bf16"
    jobs = {"eager": f"{_DENSE} train.compile=false", "compiled": _DENSE, "moe": _MOE}
    if has_compiled_te():
        jobs["te"] = f"{_DENSE} backend=te {precision}"
        if importlib.util.find_spec("megatron"):
            jobs |= {"megatron": f"{_DENSE} backend=megatron {precision}", "megatron_moe": f"{_MOE} backend=megatron"}
    return jobs
