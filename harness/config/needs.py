"""The libraries that some Megatron jobs need, which would otherwise fail minutes into an allocation.

The conditions are those of Transformer Engine 2.21: `get_attention_backend`, `fuse_grouped_mlp_ops` and
`is_op_fuser_grouped_tensor_path_supported`.
"""

import contextlib
import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any, NamedTuple

from harness.config import library_probe
from harness.config.errors import InputError
from harness.config.megatron import megatron_settings
from harness.config.spec import Spec

_TIMEOUT_S = 300
_ASKS_FOR_FUSED_MLP = "NVTE_CUTEDSL_FUSED_GROUPED_MLP"
_ATTENTION_RECIPES = {  # NVTE_DPA_FP8_RECIPE gives attention a recipe of its own
    "F16": "none", "DelayedScaling": "delayed", "Float8CurrentScaling": "current", "MXFP8BlockScaling": "mx",
}  # fmt: skip
_HOPPER_CUBLAS = {"none": "13.4", "current": "13.5", "block": "13.6"}  # by scaling


class Found(NamedTuple):
    version: str = ""
    error: str = ""  # why it does not load


@dataclass(frozen=True)
class Need:
    feature: str
    library: str  # the probe's name for it
    title: str
    way_out: str
    oldest: str = ""
    faulty: tuple[str, ...] = ()

    def unmet(self, found: Found) -> str | None:
        """The refusal, if what was found will not do."""
        too_old = found.version and _numbers(found.version) < _numbers(self.oldest)
        if not (found.error or too_old or found.version in self.faulty):
            return None
        wanted = self.title + (f" {self.oldest} or later" if self.oldest else "")
        wanted += f" (not {' or '.join(self.faulty)})" if self.faulty else ""
        seen = f"{found.version} is here"
        if found.error and not too_old:
            seen = f"{found.version} does not load" if found.version else "none loads here"
            seen += f" ({found.error})"
        return f"{self.feature} needs {wanted}, but {seen}. {self.way_out}"


def _newer(package: str) -> str:
    return f"Use a newer NVIDIA container or `pip install -U {package}`"


def _attention(feature: str, oldest: str, *faulty: str) -> Need:
    way_out = f"{_newer('nvidia-cudnn-cu13')}, or set megatron.fp8_dot_product_attention=false."
    return Need(feature, "cudnn", "cuDNN", way_out, oldest, faulty)


def _dispatcher(backend: str, title: str) -> Need:
    way_out = "Use a NeMo container or build github.com/deepseek-ai/DeepEP, or set megatron.moe_token_dispatcher_type="
    return Need(f"the {backend} dispatcher", backend, title, f"{way_out}alltoall.")


def _fused_mlp(library: str, title: str, oldest: str = "") -> Need:
    way_out = (
        "`pip install -U nvidia-cudnn-frontend nvidia-cutlass-dsl`, "
        f"or set env.{_ASKS_FOR_FUSED_MLP}=0 to allow cuBLAS's unfused grouped GEMM."
    )
    return Need("the fused grouped MLP", library, title, f"Run {way_out}", oldest)


def _for_mamba(library: str, title: str) -> Need:
    way_out = "Use a NeMo container, or run `pip install --no-build-isolation mamba-ssm causal-conv1d`."
    return Need("Mamba-2 on Megatron", library, title, way_out)


NEEDS = {
    "fp8_attention": _attention("FP8 attention", "9.14"),
    "deterministic_fp8_attention": _attention("deterministic FP8 attention", "9.18"),
    "mxfp8_attention": _attention("MXFP8 attention", "9.21", "9.23.0", "9.23.1"),
    "fla": Need(
        "Qwen3-Next on Megatron",
        "fla",
        "an fla below 0.6",
        "Install the fla extra, or run `pip install fla-core==0.5.2`.",
    ),
    "emerging_optimizers": Need(
        "an optimizer other than Adam and SGD",
        "emerging_optimizers",
        "the emerging-optimizers that this megatron-core was built for",
        "Use a NeMo container, or set megatron.optimizer=adam. megatron-core 0.18 to 0.20 take PyPI's package, and "
        "0.21 the main branch of github.com/NVIDIA-NeMo/Emerging-Optimizers.",
    ),
    "mamba_ssm": _for_mamba("mamba_ssm", "mamba-ssm"),
    "causal_conv1d": _for_mamba("causal_conv1d", "causal-conv1d"),
    "deepep": _dispatcher("deepep", "DeepEP"),
    "deepepv2": _dispatcher("deepepv2", "DeepEP 2"),
    "hybridep": _dispatcher("hybridep", "DeepEP's hybrid-ep branch"),
    "cute_dsl": _fused_mlp("cute_dsl", "nvidia-cutlass-dsl"),
    "cudnn_frontend": _fused_mlp("cudnn_frontend", "nvidia-cudnn-frontend", "1.23"),
    "grouped_gemm": Need(
        "an unfused grouped MLP in the whole-step graph",
        "cublas",
        "cuBLAS",
        f"{_newer('nvidia-cublas')}, or set megatron.cuda_graph_impl=none.",
        "13.3",
    ),
}
_FUSED_MLP = (NEEDS["cute_dsl"], NEEDS["cudnn_frontend"])


def check_needs(spec: Spec, standing_in: Collection[str] = ()) -> None:
    """For a job that starts on this machine. With "deep_ep" in `standing_in`, that package is not looked for.

    With "mamba_ssm" there, Mamba's two packages must be installed, but may lack their compiled extensions.
    """
    _check_fla_on_hopper(spec)
    if spec.backend.name != "megatron":
        return
    settings, env = megatron_settings(spec), {**os.environ, **spec.env}
    needs = [NEEDS["emerging_optimizers"]] * (settings.get("optimizer", "adam") not in ("adam", "sgd"))
    needs += _gpu_needs(spec, settings, env, standing_in) if spec.device == "cuda" else []
    if refusals := _refusals(needs, env):
        raise InputError(" Also, ".join(refusals))


def _gpu_needs(
    spec: Spec, settings: Mapping[str, Any], env: Mapping[str, str], standing_in: Collection[str]
) -> list[Need]:
    needs = list(_attention_needs(spec, settings, env))
    if spec.model.gdn_layers and importlib.util.find_spec("fla"):  # with none at all the job runs, and is flagged
        needs.append(NEEDS["fla"])
    for package in ("mamba_ssm", "causal_conv1d") if spec.model.mamba_layers else ():
        if "mamba_ssm" not in standing_in or not importlib.util.find_spec(package):
            needs.append(NEEDS[package])
    if spec.model.experts:
        if settings.get("moe_token_dispatcher_type") == "flex" and "deep_ep" not in standing_in:
            backend = settings.get("moe_flex_dispatcher_backend") or "deepep"
            needs += [NEEDS[backend]] if backend in NEEDS else []
        needs += _grouped_mlp_needs(spec, settings, env)
    return needs


def _check_fla_on_hopper(spec: Spec) -> None:
    """fla would refuse in the first backward pass, on any backend."""
    on_hopper = int(spec.hardware.compute_capability or 0) == 9 and spec.precision.dtype == "bfloat16"
    scans = spec.model.mamba_layers and spec.backend.name == "torch" and not importlib.util.find_spec("mamba_ssm")
    if not (on_hopper and (spec.model.gdn_layers or scans)) or spec.serves or not importlib.util.find_spec("fla"):
        return
    with contextlib.suppress(metadata.PackageNotFoundError):
        triton = metadata.version("triton")
        if [3, 4] <= _numbers(triton) < [3, 7, 1] and not importlib.util.find_spec("tilelang"):
            raise InputError(
                f"on Hopper, fla refuses Triton {triton}, which miscompiles its backward pass. "
                "Use Triton 3.7.1 or later, or run `pip install tilelang`."
            )


def find_libraries(needs: Iterable[Need], env: Mapping[str, str]) -> dict[str, Found]:
    """Asked in a child process. If that runs out of time they are left out: a slow disk must not refuse a job."""
    names = tuple(dict.fromkeys(need.library for need in needs))
    return _probe(names, tuple(env.items())) if names else {}


def te_load_advice(error: str) -> str | None:
    """The way out of an error from importing Transformer Engine, where one is known."""
    if "undefined symbol: cublasLt" not in error:
        return None
    found = find_libraries([NEEDS["grouped_gemm"]], os.environ).get("cublas", Found()).version
    seen = f"the {found} that is loaded" if found else "the one that is loaded"
    return (
        f"It was built for a newer cuBLAS than {seen}. {_newer('nvidia-cublas')} "
        f"({NEEDS['grouped_gemm'].oldest} or later), though torch pins its own."
    )


def _refusals(needs: Collection[Need], env: Mapping[str, str]) -> list[str]:
    found = find_libraries(needs, env)
    return [refusal for need in needs if (refusal := need.unmet(found.get(need.library, Found())))]


def _attention_needs(spec: Spec, settings: Mapping[str, Any], env: Mapping[str, str]) -> Iterator[Need]:
    if not (settings.get("fp8_dot_product_attention") or settings.get("fp8_multi_head_attention")):
        return
    scaling = _ATTENTION_RECIPES.get(env.get("NVTE_DPA_FP8_RECIPE", ""), spec.precision.scaling)
    if scaling == "mx":
        yield NEEDS["mxfp8_attention"]
    elif scaling in ("current", "delayed") and (spec.hardware.compute_capability or 0) >= 10:
        if env.get("NVTE_ALLOW_NONDETERMINISTIC_ALGO") == "0":
            yield NEEDS["deterministic_fp8_attention"]
        elif scaling == "current":
            yield NEEDS["fp8_attention"]


def _grouped_mlp_needs(spec: Spec, settings: Mapping[str, Any], env: Mapping[str, str]) -> tuple[Need, ...]:
    """With neither the fused kernels nor cuBLAS's grouped GEMM, the experts' counts are read on the host."""
    if not settings.get("use_transformer_engine_op_fuser") or settings.get("cuda_graph_impl") != "full_iteration":
        return ()
    precision, generation = spec.precision, int(spec.hardware.compute_capability or 0)
    can_fuse = (
        generation == 10
        and precision.scaling in ("mx", "nvfp4")
        and precision.gradient_format == "e4m3"
        and settings.get("moe_mlp_glu_interleave_size") == 32
        and spec.model.hidden % 64 == spec.model.expert_ffn % 64 == 0
    )
    # Transformer Engine fuses wherever it can. A job that asks for it must not get the slower path in silence.
    if can_fuse and (env.get(_ASKS_FOR_FUSED_MLP, "0") != "0" or not _refusals(_FUSED_MLP, env)):
        return _FUSED_MLP
    need = NEEDS["grouped_gemm"]
    return (replace(need, oldest=_HOPPER_CUBLAS.get(precision.scaling, need.oldest)) if generation == 9 else need,)


@functools.cache
def _probe(names: tuple[str, ...], env: tuple[tuple[str, str], ...]) -> dict[str, Found]:
    command, found = [sys.executable, "-P", library_probe.__file__, *names], {}
    with contextlib.suppress(subprocess.TimeoutExpired):
        done = subprocess.run(command, env=dict(env), capture_output=True, errors="replace", timeout=_TIMEOUT_S)
        for line in re.findall(f"^{library_probe.PREFIX}(.*)", done.stdout, re.MULTILINE):
            answer = json.loads(line)
            found[answer["name"]] = Found(answer["version"], answer["error"])
        if unanswered := names[len(found) :]:
            found[unanswered[0]] = Found(error=f"loading it ended the process with status {done.returncode}")
            found |= _probe(unanswered[1:], env) if unanswered[1:] else {}
    return found


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]
