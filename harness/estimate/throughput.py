"""Projects training throughput, and says how far the projection can be trusted."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from harness.config.megatron import megatron_settings
from harness.config.paths import CONF_DIR
from harness.config.spec import HardwareSpec, ModelSpec, Spec
from harness.config.support import loops_over_experts
from harness.estimate.expected_packs import expected_packs
from harness.estimate.step_time import Constants, step_parts
from harness.estimate.update import MUON, optimizer_instances
from harness.estimate.work import count_work
from harness.metrics.readings import Missing

FITTED_FILE = CONF_DIR / "throughput.json"
WIDENING = 2  # of the band, outside what was fitted; a judgement, since there is little to measure it on
KINDS = ("dense", "MoE")  # the rows of one say little of what the other does with a precision or a layout
_GENERATIONS = {9.0: "hopper", 10.0: "blackwell", 10.3: "blackwell_ultra"}
_SEEN_SEQ_LEN, _SEEN_HIDDEN = (2048, 8192), 2048


@dataclass(frozen=True)
class Calibration:
    """Constants refined from the user's runs on one kind of GPU and one backend."""

    constants: Constants
    backend: str
    runs: tuple[str, ...]
    error_before: float  # the worst on those runs
    error_after: float
    held_out_error: float | None  # with each model left out in turn; it takes two


@dataclass(frozen=True)
class Projection:
    tokens_per_s_per_gpu: float
    parts_s: dict[str, float]
    band: float | None  # the true rate should lie within this share either side
    extrapolations: tuple[str, ...]

    @property
    def step_time_s(self) -> float:
        return sum(self.parts_s.values())

    @property
    def rate_band(self) -> list[float] | None:
        return None if self.band is None else [self.tokens_per_s_per_gpu * (1 + side * self.band) for side in (-1, 1)]


@functools.cache
def fitted() -> dict[str, Any]:
    return json.loads(FITTED_FILE.read_text())


def generation_of(hardware: HardwareSpec) -> str:
    """The fitted generation that is nearest."""
    capability = hardware.compute_capability or 0
    return _GENERATIONS[min(_GENERATIONS, key=lambda known: abs(known - capability))]


def is_of_fitted_generation(hardware: HardwareSpec) -> bool:
    return hardware.compute_capability in _GENERATIONS


def system_of(hardware: HardwareSpec) -> str:
    """Its group in the fit."""
    return f"{generation_of(hardware)}/{hardware.name}"


def kind_of(model: ModelSpec) -> str:
    return KINDS[bool(model.experts)]


def constants_for(spec: Spec, calibration: Calibration | None = None) -> Constants:
    if calibration and calibration.backend == spec.backend.name:
        return calibration.constants
    speed = fitted()["torch_speed"] if spec.backend.name == "torch" else 1
    groups = fitted()["constants"]
    constants = groups.get(system_of(spec.hardware)) or groups[generation_of(spec.hardware)]
    return {name: value if name == "experts" else value * speed for name, value in constants.items()}


def project(spec: Spec, calibration: Calibration | None = None) -> Projection | Missing:
    if reason := why_no_projection(spec):
        return Missing(reason)
    parts = step_parts(count_work(spec), constants_for(spec, calibration))
    unknown, unseen = list(_unmodelled(spec)), list(_unseen(spec))
    band = fitted()["band"] * (WIDENING if unseen else 1)
    if calibration and calibration.backend == spec.backend.name:  # a few runs can widen a band, but not narrow it
        band = max(band, calibration.error_after, calibration.held_out_error or 0)
    rate = spec.tokens_per_step / sum(parts.values()) / spec.gpus
    return Projection(rate, parts, None if unknown or band >= 1 else band, (*unknown, *unseen))


def why_no_projection(spec: Spec) -> str | None:
    hardware, number_format = spec.hardware, spec.precision.number_format
    if spec.device == "cpu":
        return "a CPU has no projection; name a GPU, such as hardware=h100"
    if spec.precision.emulate:
        return "an emulated format has no projection"
    if number_format == "fp32":
        return "fp32 has no projection, since the hardware files give no peak for it"
    needed = ["bf16_tflops", f"{number_format}_tflops", "memory_gb_per_s"]
    if spec.gpus > 1 and not spec.serves:
        needed += ["link_gb_per_s"] * (hardware.nvlink_gpus != 1) + ["gpus_per_node"] * (not hardware.nvlink_gpus)
        needed += ["network_gbit_per_s"] * (spec.gpus > (hardware.nvlink_gpus or spec.gpus))
    if absent := [f"hardware.{name}" for name in dict.fromkeys(needed) if getattr(hardware, name) is None]:
        return f"set {' and '.join(absent)}, which hardware={hardware.name} does not state"
    if spec.fine_tunes and isinstance(packs := expected_packs(spec), Missing):
        return packs.reason
    return None


def _unmodelled(spec: Spec) -> Iterator[str]:
    """What nothing fitted resembles, so that there is no band."""
    settings = megatron_settings(spec) if spec.backend.name == "megatron" else {}
    if not is_of_fitted_generation(spec.hardware):
        yield f"{spec.hardware.name} is of no fitted generation, and borrows {generation_of(spec.hardware)}'s constants"
    if spec.model.hidden < _SEEN_HIDDEN // 2:
        yield "the model is so small that the host sets its pace"
    if spec.model.gdn_layers:
        yield "no published row has DeltaNet layers"
    if spec.model.experts and spec.backend.name != "megatron":
        looped = ", and here they run one by one" if loops_over_experts(spec) else ""
        yield f"no published row has experts outside Megatron{looped}"
    if settings.get("transformer_impl") == "local":
        yield "Megatron's local layers are much slower than the fitted ones"
    if settings.get("optimizer_cpu_offload"):
        yield "the time of an optimizer on the CPU is left out"
    if (optimizer := settings.get("optimizer", "adam")) not in ("adam", "sgd", "lion", *MUON):
        yield f"the time and memory that {optimizer} takes to precondition its updates are left out"
    if settings.get("layer_wise_param_layout") == "padded":
        yield "the padding of the weights and gradients, which can take tens of GiB, is left out"


def _unseen(spec: Spec) -> Iterator[str]:
    """What lies outside the fitted rows, and widens the band."""
    model, kind = spec.model, kind_of(spec.model)
    seen = fitted()["seen"][kind]
    if spec.fine_tunes:
        yield "the shipped fit is to pretraining alone; the work of packs and frozen weights is counted, and not fitted"
    if spec.backend.name != "megatron":
        scaled = f"; it is scaled by {fitted()['torch_speed']} to match torchtitan" * (spec.backend.name == "torch")
        yield f"the shipped fit is to Megatron-Bridge and NeMo, not to backend={spec.backend.name}{scaled}"
    elif not spec.megatron:
        yield "the fitted rows use a recipe's tuned megatron. settings, and this job has none"
    if (optimizer := spec.megatron.get("optimizer", "adam")) not in ("adam", *MUON):
        yield f"the fitted rows use Adam or Muon, and {optimizer}'s update is given Adam's time for each parameter"
    if spec.hardware.name not in seen["hardware"]:
        yield f"no fitted {kind} row ran on {spec.hardware.name}"
    if spec.precision.name not in seen["precision"]:
        yield f"no fitted {kind} row is wholly in {spec.precision.name}"
    if spec.gpus > fitted()["most_gpus"]:
        yield f"no fitted row has more than {fitted()['most_gpus']:,} GPUs; stragglers and congestion are left out"
    if not _SEEN_SEQ_LEN[0] <= spec.train.seq_len <= _SEEN_SEQ_LEN[1]:
        yield f"the fitted rows have sequences of {_SEEN_SEQ_LEN[0]:,} to {_SEEN_SEQ_LEN[1]:,} tokens"
    if model.hidden < _SEEN_HIDDEN * (1 if model.experts else 2):
        yield "the model is narrower than any of its kind in the fitted rows"
    for name, most in seen["largest"].items():
        if getattr(spec.parallel, name) > most:
            yield f"no fitted {kind} row has {name} above {most}"
    tensor_ranks, domain = spec.parallel.tp * spec.parallel.cp, spec.hardware.nvlink_gpus or 1
    if tensor_ranks > 2 * domain or spec.parallel.tp > domain:
        yield "no fitted row has so many tensor and context ranks outside an NVLink domain"
    if spec.parallel.fsdp and spec.gpus // optimizer_instances(spec) > domain:
        yield "no fitted row shards its weights across NVLink domains"
    if model.experts and spec.train.routing != "balanced":
        yield "experts are taken to be evenly loaded, and a learned router will be slower"
    if any(spec.megatron.get(name) for name in ("cpu_offloading_num_layers", "fine_grained_activation_offloading")):
        yield "offloaded activations are taken to move at no cost"
