"""Print, as a line of JSON each, what a rank would find of the named libraries. Run as a script.

Package lists cannot tell: a container's cuDNN is no package, and an installed one may not be the one that is loaded.
"""

import contextlib
import ctypes
import importlib
import json
import sys
from collections.abc import Callable
from importlib import metadata

PREFIX = "library: "  # libraries print too, as they load
_FUSED_KERNELS = ("glu", "dglu", "quant", "wgrad")  # those that Transformer Engine's fused grouped MLP asks for


def _loaded(asking_te: str, library: str, function: str) -> str:
    torch = importlib.import_module("torch")  # first, as in a rank, where it settles which copy is loaded
    try:
        importlib.import_module("transformer_engine.pytorch")
        number = getattr(sys.modules["transformer_engine_torch"], asking_te)()
    except Exception:  # it needs a driver, and the library's version does not
        cuda_major = (torch.version.cuda or "").partition(".")[0]
        number = getattr(ctypes.CDLL(library.format(cuda_major)), function)()
    return f"{number // 10_000}.{number // 100 % 100}.{number % 100}"


def _imported(*names: str) -> str:
    """Each name is `module:attribute`."""
    importlib.import_module("torch")
    for name in names:
        module, _, attribute = name.partition(":")
        getattr(importlib.import_module(module), attribute)
    return ""


def _emerging_optimizers() -> str:
    """Megatron takes the whole package for absent if one of its imports fails, and 0.21 looks for SOAP elsewhere."""
    moved = tuple(map(int, metadata.version("megatron-core").split(".")[:2])) >= (0, 21)
    return _imported(f"emerging_optimizers.{'legacy_soap' if moved else 'soap'}:SOAP")


# For each: the distributions that may hold it, and what loads it. A loader may give a truer version than theirs.
LIBRARIES: dict[str, tuple[tuple[str, ...], Callable[[], str]]] = {
    "cudnn": ((), lambda: _loaded("get_cudnn_version", "libcudnn.so.9", "cudnnGetVersion")),
    "cublas": ((), lambda: _loaded("get_cublasLt_version", "libcublasLt.so.{}", "cublasLtGetVersion")),
    "fla": (
        ("fla-core", "flash-linear-attention"),
        lambda: _imported(
            "fla.modules.convolution:causal_conv1d",
            "fla.modules.l2norm:l2norm",
            "fla.ops.gated_delta_rule:chunk_gated_delta_rule",
        ),
    ),
    "emerging_optimizers": (("emerging-optimizers",), _emerging_optimizers),
    "mamba_ssm": (
        ("mamba-ssm",),
        lambda: _imported("mamba_ssm.ops.triton.ssd_combined:mamba_split_conv1d_scan_combined"),
    ),
    "causal_conv1d": (("causal-conv1d",), lambda: _imported("causal_conv1d.cpp_functions:causal_conv1d_fwd_function")),
    "deepep": (("deep_ep",), lambda: _imported("deep_ep:Buffer")),
    "deepepv2": (("deep_ep",), lambda: _imported("deep_ep:ElasticBuffer")),
    "hybridep": (("deep_ep",), lambda: _imported("deep_ep:HybridEPBuffer")),
    "cute_dsl": (("nvidia-cutlass-dsl",), lambda: _imported("cutlass.cute:compile")),
    "cudnn_frontend": (
        ("nvidia-cudnn-frontend",),
        lambda: _imported(*(f"cudnn:grouped_gemm_{kernel}_wrapper_sm100" for kernel in _FUSED_KERNELS)),
    ),
}


def describe(name: str) -> dict[str, str]:
    distributions, load = LIBRARIES[name]
    version = error = ""
    for distribution in distributions:
        with contextlib.suppress(metadata.PackageNotFoundError):
            version = version or metadata.version(distribution)
    try:
        version = load() or version
    except Exception as failure:  # compiled extensions raise anything
        error = (str(failure).strip().splitlines() or [type(failure).__name__])[0][:200]
    return {"name": name, "version": version, "error": error}


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print(f"\n{PREFIX}{json.dumps(describe(wanted))}", flush=True)
