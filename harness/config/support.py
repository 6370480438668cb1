"""Which precisions a backend can really run on a device, with which kernels, and on which shapes."""

import importlib.util
import sysconfig
from collections.abc import Collection, Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from harness.architecture.whole import architecture_of
from harness.config.backend_parts import check_servable
from harness.config.errors import InputError
from harness.config.hybrid import check_hybrid_release
from harness.config.machine import has_null_gpu
from harness.config.megatron import megatron_settings
from harness.config.megatron_finetune import check_finetuning_release
from harness.config.megatron_versions import release_of, settings_for_version
from harness.config.needs import check_needs
from harness.config.spec import Spec
from harness.config.validate_megatron import needing_te

CPU_SCALINGS = ("current", "delayed")  # torch._scaled_mm has a CPU kernel for one scale a tensor
_BF16_CAPABILITY = 8.0
_OLDEST_TE = (2, 14)  # in the first NVIDIA container with torch 2.11
_OLDEST_TE_FOR_MEGATRON = (2, 12)  # beside megatron-core 0.16 in the NeMo container
_NO_LIMIT = float("inf")
# Compute capabilities, from the first that has the format up to the first that lacks it again.
_CAPABILITIES = {
    "torch": {
        **dict.fromkeys(("current", "delayed", "row"), (8.9, _NO_LIMIT)),
        "block": (9.0, _NO_LIMIT),
        **dict.fromkeys(("mx", "nvfp4"), (10.0, _NO_LIMIT)),
    },
    "te": {
        **dict.fromkeys(("current", "delayed"), (8.9, _NO_LIMIT)),
        "block": (9.0, _NO_LIMIT),
        "mx": (10.0, 12.0),
        "nvfp4": (10.0, _NO_LIMIT),
    },
}
_CAPABILITIES["megatron"] = _CAPABILITIES["te"]
_PRESETS = {
    "current": "fp8cs",
    "delayed": "fp8ds",
    "row": "fp8row",
    "block": "fp8block",
    "mx": "fp8mx",
    "nvfp4": "nvfp4",
}
# What every dimension of a GEMM must be a multiple of. FP4 packs two values in each of the 16 bytes.
ALIGNMENT = {"current": 16, "delayed": 16, "row": 16, "block": 128, "mx": 32, "nvfp4": 32}


class Kernels(NamedTuple):
    """The torch backend's kernels. `loop` calls the dense one for each expert, and reads the counts on the host."""

    dense: str
    grouped: str


def torch_kernels(spec: Spec) -> Kernels:
    scaling, generation = spec.precision.scaling, int(spec.hardware.compute_capability or 0)
    if spec.precision.emulate:
        return Kernels("emulated", "emulated")
    dense = "tensor" if scaling in CPU_SCALINGS else scaling
    if dense == "block" and generation >= 10:
        dense = "mx"  # Blackwell has no 128-wide scales, but powers of two can be repeated for each 32 exactly
    if generation == 9 and dense in ("tensor", "row"):
        return Kernels(dense, "row")
    if generation == 10 and dense == "nvfp4" and spec.precision.grouped_nvfp4:
        return Kernels(dense, "nvfp4")
    return Kernels(dense, "mx" if generation == 10 and dense != "nvfp4" else "loop")


def loops_over_experts(spec: Spec) -> bool:
    """Whether a MoE on a GPU runs its experts one by one."""
    if not spec.model.experts or spec.device != "cuda" or spec.backend.name != "torch":
        return False
    if spec.precision.quantized:
        return torch_kernels(spec).grouped == "loop"
    return spec.precision.dtype == "float32" or int(spec.hardware.compute_capability or 9) not in (9, 10)


def check_precision(spec: Spec) -> None:
    precision, capability = spec.precision, spec.hardware.compute_capability
    if precision.dtype == "bfloat16" and capability is not None and capability < _BF16_CAPABILITY:
        raise InputError(
            f"precision={precision.name} needs compute capability {_BF16_CAPABILITY}, "
            f"but {spec.hardware.name} has {capability}. Try precision=fp32."
        )
    _check_label(spec)
    on_torch = spec.backend.name == "torch" and spec.model.experts
    if precision.grouped_nvfp4 and not (on_torch and torch_kernels(spec).grouped == "nvfp4"):
        raise InputError(
            "precision.grouped_nvfp4 would do nothing: it needs precision=nvfp4, a model with experts, "
            "backend=torch and a GPU of compute capability 10.x."
        )
    if spec.backend.name == "te":
        _check_te_settings(spec)
    if spec.backend.name == "megatron":
        _check_megatron_settings(spec)
    if precision.quantized:
        _check_kernel(spec)
        check_alignment(spec)


def _check_label(spec: Spec) -> None:
    """A result is filed under the precision's name, so the name must not promise other arithmetic."""
    precision = spec.precision
    real = _PRESETS.get(precision.scaling) or precision.number_format
    if precision.name != real and precision.name in (*_PRESETS.values(), "bf16", "fp32"):
        raise InputError(f"these settings make precision={precision.name} compute as {real}. Write precision={real}.")
    if not precision.quantized:
        for name in ("first_layers_bf16", "last_layers_bf16", "emulate", "report_error"):
            if getattr(precision, name):
                raise InputError(f"precision.{name} needs an FP8 or FP4 precision, not {precision.name}.")
    elif precision.dtype != "bfloat16":
        raise InputError(f"precision={precision.name} needs precision.dtype=bfloat16.")
    elif precision.scaling == "nvfp4" and precision.gradient_format != "e4m3":
        raise InputError("precision.gradient_format is for FP8; NVFP4 gradients are E2M1.")
    elif not spec.quantized_layers:
        raise InputError(
            f"precision.first_layers_bf16={precision.first_layers_bf16} and last_layers_bf16="
            f"{precision.last_layers_bf16} leave none of the {spec.model.layers} layers in {precision.name}."
        )


def _check_te_settings(spec: Spec) -> None:
    precision = spec.precision
    if spec.device != "cuda":
        raise InputError("backend=te needs a GPU. On a CPU, backend=torch runs every precision.")
    if precision.dtype == "float32":
        raise InputError("backend=te multiplies fp32 as TF32, so it cannot run precision=fp32. Try backend=torch.")
    if precision.emulate or precision.scaling == "row":
        asked = "precision.emulate" if precision.emulate else f"precision={precision.name}"
        raise InputError(f"backend=te has no {asked}. Try backend=torch.")


def _check_megatron_settings(spec: Spec) -> None:
    precision = spec.precision
    lacking = {
        f"precision={precision.name}": precision.scaling == "row",
        "precision.emulate": precision.emulate,
        "precision.report_error": precision.report_error,
    }
    if asked := next((setting for setting, on in lacking.items() if on), None):
        raise InputError(f"backend=megatron has no {asked}. Try backend=torch.")
    if spec.device == "cpu" and (asked := _asks_megatron_for_te(spec)):
        raise InputError(
            f"{asked} on backend=megatron needs a GPU and Transformer Engine. Add smoke=true to run the rest "
            "without it; backend=torch runs every precision on a CPU."
        )


def _asks_megatron_for_te(spec: Spec) -> str | None:
    asking = {
        f"precision={spec.precision.name}": spec.precision.quantized,
        f"parallel.cp={spec.parallel.cp}": spec.parallel.cp > 1,
        "parallel.fsdp=true": spec.parallel.fsdp,
    }
    return next((setting for setting, asks in asking.items() if asks), None)


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def has_compiled_te() -> bool:
    """The metapackage alone is only sources. A container's build has no distribution for the compiled part."""
    package = importlib.util.find_spec("transformer_engine")
    if package is None or package.origin is None:
        return False
    roots = (Path(package.origin).parents[1], Path(sysconfig.get_path("purelib")))
    places = ("", "transformer_engine", "transformer_engine/wheel_lib")  # where its own loader looks
    return any(any((root / place).glob("transformer_engine_torch*.so")) for root in roots for place in places)


def check_installed(spec: Spec, standing_in: Collection[str] = ()) -> None:
    """For a job that starts on this machine. `standing_in` is as for `check_needs`."""
    check_servable(spec)
    if spec.backend.name == "te":
        _check_te_installed("backend=te", "try backend=torch")
    elif spec.backend.name == "megatron":
        if (version := installed_version("megatron-core")) is None:
            raise InputError(
                "backend=megatron needs megatron-core, which is not installed. "
                "Use a NeMo container, or install the megatron extra."
            )
        settings = megatron_settings(spec)
        asking = [_asks_megatron_for_te(spec), *(f"megatron.{name}" for name in needing_te(settings))]
        if asked := next(filter(None, asking), None):
            _check_te_installed(f"{asked} on backend=megatron", "add smoke=true", oldest=_OLDEST_TE_FOR_MEGATRON)
        if spec.model.layer_pattern:
            check_hybrid_release(spec, settings, version)
        if spec.fine_tunes:
            check_finetuning_release(spec, version)
        settings_for_version(settings, version)
    stood_in = spec.backend.name == "megatron" and spec.device == "cuda" and has_null_gpu(spec.env)
    check_needs(spec, [*standing_in, "deep_ep", "mamba_ssm"] if stood_in else standing_in)


def _check_te_installed(asker: str, otherwise: str, oldest: tuple[int, int] = _OLDEST_TE) -> None:
    way_out = f"Use an NVIDIA container, install the te extra, or {otherwise}."
    if (version := installed_version("transformer-engine")) is None:
        raise InputError(f"{asker} needs Transformer Engine, which is not installed. {way_out}")
    if release_of(version) < oldest:
        raise InputError(f"{asker} needs Transformer Engine {oldest[0]}.{oldest[1]}, not {version}. {way_out}")
    if not has_compiled_te():
        raise InputError(f"{asker} needs Transformer Engine, and only its Python sources are installed. {way_out}")


def working_precisions(spec: Spec) -> list[str]:
    """The kinds of scaling that the backend has kernels for on this GPU."""
    supported, capability = _CAPABILITIES[spec.backend.name], spec.hardware.compute_capability or 0
    return [scaling for scaling, (first, end) in supported.items() if first <= capability < end]


def _check_kernel(spec: Spec) -> None:
    precision, capability = spec.precision, spec.hardware.compute_capability
    if precision.emulate:
        return
    if spec.device == "cpu":
        if precision.scaling not in CPU_SCALINGS:
            raise InputError(f"precision={precision.name} has no CPU kernel. Drop precision.emulate=false.")
        return
    if capability is None:
        raise InputError(f"precision={precision.name} needs hardware.compute_capability, which is not set.")
    working = [_PRESETS[scaling] for scaling in working_precisions(spec)]
    if _PRESETS[precision.scaling] not in working:
        raise InputError(
            f"backend={spec.backend.name} has no {precision.name} kernel for {spec.hardware.name} (compute capability "
            f"{capability}). It can run {', '.join(['bf16', *working])}. For the loss alone, "
            "backend=torch precision.emulate=true emulates the format."
        )


def check_alignment(spec: Spec) -> None:
    if problem := next(alignment_problems(spec), None):
        raise InputError(problem)


def alignment_problems(spec: Spec, of_shards: bool = False) -> Iterator[str]:
    """With `of_shards`, only those that the layout causes, by cutting a side that is aligned when whole."""
    multiple = ALIGNMENT[spec.precision.scaling]
    for name, whole, cut in _gemm_sides(spec):
        name, size = (f"{name} / {cut} ranks" if cut > 1 else name), whole // cut
        if size % multiple and not (of_shards and whole % multiple):
            yield (
                f"precision={spec.precision.name} needs {name} to be a multiple of {multiple}, but it is {size}. "
                f"The next is {-(-size // multiple) * multiple}."
            )


def _gemm_sides(spec: Spec) -> Iterator[tuple[str, int, int]]:
    """Each side of the quantized GEMMs, with the ranks that cut it. A rank's own slice is what must be aligned."""
    parallel = spec.parallel
    yield "model.hidden", spec.model.hidden, 1
    for part in architecture_of(spec.model).parts:
        for weight in reversed(part.gemms):  # the last one's input is a single setting, and so the clearest to name
            cut = parallel.etp if weight.experts and not spec.serves else parallel.tp
            if weight.split is None:
                padded = spec.precision.scaling == "block" and weight.rows % ALIGNMENT["mx"] == 0  # to whole tiles
                first = weight.sections[0].size  # the input of the next GEMM
                sides = (first, weight.columns or 0, *[weight.rows] * (not padded))
                yield from ((weight.sized_by, side, 1) for side in sides)
            else:
                yield weight.sized_by, weight.rows if weight.split == "rows" else weight.columns or 0, cut
    if not spec.serves:  # serving pads its rows
        yield "train.micro_batch x seq_len", spec.train.micro_batch * spec.train.seq_len, parallel.tp * parallel.cp
