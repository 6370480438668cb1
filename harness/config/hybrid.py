"""What Megatron's hybrid model, which runs a model with a `layer_pattern`, can do, and from which release."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from harness.config.errors import InputError
from harness.config.megatron_versions import release_of
from harness.config.pipeline import stages
from harness.config.spec import Spec

MTP_RELEASE = "0.17"


def staged_pattern(spec: Spec) -> str:
    """In Megatron's spelling, where | starts a pipeline stage and / an MTP pass."""
    model, letters = spec.model, iter(spec.model.layer_pattern or "")
    staged = "|".join("".join(itertools.islice(letters, stage.count("t"))) for stage in stages(model, spec.parallel))
    return staged + f"/{model.mtp_pattern}" * model.mtp_layers


def hybrid_conflicts(spec: Spec, settings: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
    """Megatron would ignore these, or fail once the model is built."""
    model, parallel, on = spec.model, spec.parallel, settings.get
    lacks = f"Megatron's hybrid model, which runs {model.name}, has no"
    yield on("cpu_offloading"), f"{lacks} CPU offload of whole layers. Set megatron.cpu_offloading_num_layers=0."
    yield on("moe_grouped_gemm") is False, f"{lacks} experts outside a grouped GEMM. Drop megatron.moe_grouped_gemm."
    yield on("use_mamba_mem_eff_path") is False, f"{lacks} tested path without megatron.use_mamba_mem_eff_path."
    yield (
        on("tp_comm_overlap") and model.mtp_layers,
        f"{lacks} tensor-parallel overlap in its MTP block. Try megatron.tp_comm_overlap=auto.",
    )
    heads, groups = model.mamba_heads // parallel.tp, model.mamba_groups // parallel.tp
    yield (
        model.mamba_layers and (heads % parallel.cp or max(groups, parallel.cp) % min(groups, parallel.cp)),
        f"parallel.cp={parallel.cp} must divide a rank's {heads} Mamba heads, and divide its {groups} groups "
        "or be a multiple of them.",
    )
    yield (
        spec.device == "cuda" and model.mamba_layers and not 2 <= model.mamba_conv_kernel <= 4,
        f"causal-conv1d takes 2 to 4 positions, not model.mamba_conv_kernel={model.mamba_conv_kernel}. "
        "Try backend=torch.",
    )


def check_hybrid_release(spec: Spec, settings: Mapping[str, Any], version: str) -> None:
    """An older release would leave most of these out in silence."""
    parallel = spec.parallel
    switches = ("fine_grained_activation_offloading", "moe_paged_stash", "use_transformer_engine_op_fuser")
    features = [
        ("multi-token prediction", spec.model.mtp_layers, MTP_RELEASE, "model.mtp_layers=0"),
        (f"parallel.vp={parallel.vp}", parallel.vp > 1, "0.17", "parallel.vp=1"),
        ("an uneven parallel.split", parallel.pp > 1 and parallel.split != "even", "0.17", "parallel.split=even"),
        ("precision=nvfp4", settings.get("fp4"), "0.17", "precision=fp8mx"),
        ("train.recompute=full", spec.train.recompute == "full", "0.18", "train.recompute=selective"),
        *((f"megatron.{name}", settings.get(name), "0.18", f"megatron.{name}=null") for name in switches),
    ]
    for feature, asked, first, way_out in features:
        if asked and release_of(version) < release_of(first):
            raise InputError(
                f"{feature} in a hybrid model such as {spec.model.name} needs megatron-core {first} or later, "
                f"but {version} is installed. Use such a release, or set {way_out}."
            )
