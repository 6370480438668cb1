"""Which Megatron-Core release has which config field and value. `scripts/megatron_fields.py` makes the tables."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from harness.config.errors import InputError
from harness.config.paths import CONF_DIR

Release = tuple[int, ...]

OLDEST, NEWEST = (0, 16), (0, 21)
_DTYPES = {"0.16 0.21": ["float32", "bfloat16", "float16", "uint8"]}
_SHARDING = {"0.16 0.21": ["no_shard", "optim", "optim_grads", "optim_grads_params"]}
# Closed sets that no field's type states, read from the code that uses them. A key is the first and last release.
_UNTYPED_CHOICES = {
    "optimizer": {
        "0.16 0.21": ["adam", "sgd"],
        "0.17 0.21": ["lion"],
        "0.18 0.21": ["muon", "dist_muon", "adaptive_muon", "soap"],
    },
    "muon_scalar_optimizer": {"0.17 0.21": ["adam", "lion"]},
    "muon_scale_mode": {"0.16 0.21": ["spectral", "unit_rms_norm", "shape_scaling"]},
    "muon_fp32_matmul_prec": {"0.16 0.21": ["low", "medium", "high", "highest"]},
    "muon_tp_mode": {"0.16 0.21": ["blockwise", "duplicated", "distributed", "auto", "layer_sharded"]},
    "adaptive_muon_moment2_method": {"0.18 0.21": ["adamuon", "normuon"]},
    "layer_wise_param_layout": {"0.21 0.21": ["padded", "compact"]},
    "cuda_graph_modules": {"0.16 0.21": ["attn", "mlp", "moe", "moe_router", "moe_preprocess", "mamba"]},
    "inference_cuda_graph_scope": {"0.18 0.21": ["none", "layer", "block"]},
    "recompute_modules": {
        "0.16 0.21": ["core_attn", "moe_act", "layernorm", "mla_up_proj", "mlp", "moe", "shared_experts"],
        "0.19 0.21": ["gdn_norm_out"],
        "0.20 0.21": ["gdp_in_proj", "gdp_qkv", "mhc", "shortcut_pre_mlp_layernorm", "residual_stream"],
        "0.21 0.21": ["gdn", "dsa_simple_routing", "dsa_indexer_k", "dsa_selected_scores"],
    },
    "offload_modules": {
        "0.16 0.21": ["core_attn", "attn_proj", "expert_fc1", "moe_act", "attn_norm", "mlp_norm", "qkv_linear"],
        "0.19 0.21": ["fused_group_mlp"],
        "0.20 0.21": ["gdp_qkv", "shortcut_post_norm"],
    },
    "gtp_remat_opt_in_modules": {"0.20 0.21": ["moe_latent_proj"]},
    "moe_router_load_balancing_type": {
        "0.16 0.21": ["aux_loss", "seq_aux_loss", "global_aux_loss", "sinkhorn", "none"],
        "0.19 0.21": ["quantile_balancing"],
    },
    "moe_megakernel_backend": {"0.20 0.21": ["mok"]},
    "cp_comm_type": {"0.16 0.21": ["p2p", "all_gather", "a2a", "a2a+p2p"]},
    "linear_cp_layout": {"0.20 0.21": ["contiguous", "zigzag"]},
    "attention_cp_layout": {"0.20 0.21": ["contiguous", "zigzag"]},
    "outer_dp_sharding_strategy": _SHARDING,
    "expert_outer_dp_sharding_strategy": _SHARDING,
    "data_parallel_sharding_strategy": _SHARDING,
    "expert_data_parallel_sharding_strategy": _SHARDING,
    **dict.fromkeys(("main_params_dtype", "main_grads_dtype", "exp_avg_dtype", "exp_avg_sq_dtype"), _DTYPES),
    **{f"megatron_fsdp_{part}_dtype": _DTYPES for part in ("main_params", "main_grads", "grad_comm")},
    "mamba_training_ssm_states_dtype": _DTYPES,
}


class Field(NamedTuple):
    first: Release
    last: Release
    kind: str  # bool, int, float or other


def release_of(version: str) -> Release:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


@functools.cache
def known_fields() -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for key, names in json.loads((CONF_DIR / "megatron_fields.json").read_text()).items():
        first, last, kind = key.split()
        fields |= dict.fromkeys(names.split(), Field(release_of(first), release_of(last), kind))
    return fields


@functools.cache
def known_choices() -> dict[str, dict[str | int, tuple[Release, ...]]]:
    """For each field with a closed set of values, the first and last release of each."""
    table = json.loads((CONF_DIR / "megatron_choices.json").read_text()) | _UNTYPED_CHOICES
    return {
        name: {value: tuple(map(release_of, span.split())) for span, values in spans.items() for value in values}
        for name, spans in table.items()
    }


def settings_for_version(settings: Mapping[str, Any], version: str) -> dict[str, Any]:
    """The settings as that release spells them. One that it lacks is refused, unless it is switched off."""
    if release_of(version) < OLDEST:
        raise InputError(f"backend=megatron needs megatron-core {_text(OLDEST)} or later, not {version}.")
    spelt = _respelt(dict(settings), release_of(version))
    lacking = lacking_settings(settings, version)
    if refused := [f"megatron.{name} needs megatron-core {needs}" for name, needs in lacking.items() if spelt[name]]:
        raise InputError(
            f"{'; '.join(refused)}; but {version} is installed. Use such a release, or set each of them to null."
        )
    return {name: value for name, value in spelt.items() if name not in lacking}


def lacking_settings(settings: Mapping[str, Any], version: str) -> dict[str, str]:
    """Each setting that the release has under no name, with the releases that have it."""
    release, lacking = min(release_of(version), NEWEST), {}
    for name, value in _respelt(dict(settings), release).items():
        first, last, _ = known_fields().get(name, Field(OLDEST, NEWEST, "other"))
        for choice, (since, until) in known_choices().get(name, {}).items():
            if choice in (value if isinstance(value, list) else [value]):
                first, last = max(first, since), min(last, until)
        if not first <= release <= last:
            lacking[name] = f"{_text(first)} or later" if release < first else f"{_text(last)} or earlier"
    return lacking


def _respelt(settings: dict[str, Any], release: Release) -> dict[str, Any]:
    if release < (0, 19) and "moe_flex_dispatcher_num_sms" in settings:
        backend = "hybridep" if settings.get("moe_flex_dispatcher_backend") == "hybridep" else "deepep"
        settings[f"moe_{backend}_num_sms"] = settings.pop("moe_flex_dispatcher_num_sms")
    if release < (0, 18):
        if "cuda_graph_modules" in settings:
            settings["cuda_graph_scope"] = settings.pop("cuda_graph_modules")
        if settings.get("cuda_graph_impl") == "full_iteration":
            settings |= {"cuda_graph_impl": "local", "cuda_graph_scope": ["full_iteration"]}
    return settings


def _text(release: Release) -> str:
    return ".".join(map(str, release))
