"""`smoke=true`: a job's code path on a tiny model of its family and the ranks at hand, with each change listed."""

import dataclasses
import importlib.util
import itertools
import json
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from harness.architecture.family import known_families
from harness.config.catalog import Catalog, Values
from harness.config.hybrid import MTP_RELEASE
from harness.config.megatron import conditions, megatron_settings
from harness.config.megatron_versions import lacking_settings, release_of
from harness.config.pipeline import NAMED_SPLITS, uneven_layout
from harness.config.spec import ModelSpec, PrecisionSpec, Spec, from_dict
from harness.config.support import has_compiled_te, installed_version, working_precisions
from harness.config.validate_layout import batch_multiple, layout_problem
from harness.config.validate_megatron import needing_te

SEQ_LEN, MICRO_BATCH = 128, 2
_MAX_LAYERS = 128
_LARGEST = {"tp": 2, "pp": 2, "cp": 2, "ep": 8, "etp": 2}  # two ranks run a kind's code as well as many
_NO_TE = "needs a GPU with Transformer Engine"
_NOT_CARRIED = ("name", "proxy", "source", "revision", "weights")


def without_target(values: Values, catalog: Catalog, typed: Collection[str]) -> Values:
    """Forget the GPUs that a recipe names, so that those at hand are found."""
    if values["smoke_changes"]:  # a stored smoke run, which has found them already
        return values
    if not any(key.partition(".")[0] == "hardware" for key in typed):
        chosen = values["chosen"] | {"hardware": "auto"}
        values = values | {"hardware": catalog.option("hardware", "auto"), "chosen": chosen}
    return values | {key: None for key in ("gpus", "device") if key not in typed}


def shrink(spec: Spec, asked: Values, catalog: Catalog, typed: Collection[str], here: bool) -> Spec:
    """`asked` is the config before `without_target`. Sizes that the user `typed` stay as they are."""
    first_time = not spec.smoke_changes
    has_te = spec.device == "cuda" and (not here or has_compiled_te())
    changes = list(spec.smoke_changes)
    named = (asked["hardware"]["name"], spec.hardware.name), (asked["recipe_gpus"] or asked["gpus"], spec.gpus)
    for key, (before, after) in zip(("hardware", "gpus"), named, strict=True):
        if before not in (None, "auto", after):
            changes.append(f"{key}: {before} -> {after}")
    start = spec

    def take(changed: Spec, reason: str = "") -> Spec:
        changes.extend(f"{change} ({reason})" if reason else change for change in _differences(spec, changed))
        return changed

    if not has_te:
        spec = take(_without_te(spec), _NO_TE)
    needs_kernel = spec.precision.quantized and not spec.precision.emulate and spec.device == "cuda"
    if needs_kernel and spec.precision.scaling not in working_precisions(spec):
        spec = take(replace(spec, precision=PrecisionSpec(name="bf16")), f"no kernel for {spec.hardware.name}")
    small = replace(spec, model=_tiny(spec, catalog, typed))
    if small.model.layer_pattern and "model.mtp_layers" not in typed:
        small = replace(small, model=replace(small.model, mtp_layers=_hybrid_mtp_layers(spec, here)))
    if first_time:
        small = _short(small, typed)
    spec = take(_batched(_fitted(small, typed, has_te, first_time), typed, first_time))
    if spec.backend.name == "megatron":
        spec = replace(spec, megatron=_runnable(spec, has_te, here))
        before, after = megatron_settings(start), megatron_settings(spec)
        changes += [
            f"megatron.{name}: {_text(before.get(name))} -> {_text(after.get(name))}"
            for name in start.megatron
            if before.get(name) != after.get(name)
        ]
    return replace(spec, smoke_changes=tuple(changes or ["none was needed"]))


def _without_te(spec: Spec) -> Spec:
    if spec.device == "cpu":
        spec = replace(spec, train=replace(spec.train, attention="auto"))
    if spec.backend.name == "te":
        return replace(spec, backend=replace(spec.backend, name="torch"))
    if spec.backend.name != "megatron":
        return spec
    precision = PrecisionSpec(name="bf16") if spec.precision.quantized else spec.precision
    return replace(spec, precision=precision, parallel=replace(spec.parallel, cp=1, fsdp=False))


def _tiny(spec: Spec, catalog: Catalog, typed: Collection[str]) -> ModelSpec:
    model = spec.model
    name = known_families()[model.family].tiny or ("tiny_moe" if model.experts else "tiny")
    if model.name == name:
        return model
    kept = {key: value for key, value in vars(model).items() if f"model.{key}" in typed and key not in _NOT_CARRIED}
    if spec.data.path:
        kept["vocab"] = model.vocab  # the tokenizer's ids must still fit
    return replace(from_dict(ModelSpec, catalog.option("model", name)), proxy=bool(kept), **kept)


def _hybrid_mtp_layers(spec: Spec, here: bool) -> int:
    """The job's own, unless the Megatron that is installed has no MTP in a hybrid model."""
    version = installed_version("megatron-core") if here and spec.backend.name == "megatron" else None
    return 0 if version and release_of(version) < release_of(MTP_RELEASE) else spec.model.mtp_layers


def _short(spec: Spec, typed: Collection[str]) -> Spec:
    train = spec.train
    most = {"seq_len": SEQ_LEN, "micro_batch": MICRO_BATCH, "steps": 12 if spec.device == "cuda" else 8}
    sizes: dict[str, Any] = {k: min(getattr(train, k), n) for k, n in most.items() if f"train.{k}" not in typed}
    train = replace(train, **sizes)
    if "train.warmup" not in typed:
        train = replace(train, warmup=min(train.warmup, train.steps // 2, 6 if spec.device == "cuda" else 3))
    elif "train.steps" not in typed:
        train = replace(train, steps=max(train.steps, train.warmup + 5))
    return replace(spec, train=train)


def _fitted(spec: Spec, typed: Collection[str], has_te: bool, first_time: bool) -> Spec:
    """The layout that keeps the most kinds of parallelism on these ranks."""
    parallel = spec.parallel
    if spec.backend.name != "megatron":
        return replace(spec, parallel=replace(parallel, replicas=math.gcd(parallel.replicas, spec.gpus)))
    if not first_time and not layout_problem(spec):
        return spec

    def choices(name: str) -> list[int]:
        size = getattr(parallel, name)
        return [size] if f"parallel.{name}" in typed else [n for n in (1, 2, 4, 8) if n <= min(size, _LARGEST[name])]

    def kept(sizes: dict[str, int]) -> tuple[int, ...]:
        # With TE most of a MoE recipe's features hang on expert parallelism.
        return sum(size > 1 for size in sizes.values()), has_te and sizes["ep"] > 1, sizes["pp"], *sizes.values()

    layouts = [dict(zip(_LARGEST, sizes, strict=True)) for sizes in itertools.product(*map(choices, _LARGEST))]
    for sizes in sorted(layouts, key=kept, reverse=True):
        if fitting := next((deep for deep in _deepened(spec, sizes, typed) if not layout_problem(deep)), None):
            return fitting
    return next(_deepened(spec, layouts[0], typed), spec)  # validation says why the smallest does not fit


def _deepened(spec: Spec, sizes: dict[str, Any], typed: Collection[str]) -> Iterator[Spec]:
    """That layout on ever more layers, from the fewest that give each stage one."""
    parallel = replace(spec.parallel, **sizes)
    if "parallel.vp" not in typed:
        parallel = replace(parallel, vp=min(parallel.vp, 2) if parallel.pp > 1 else 1)
    count, explicit = parallel.pp * parallel.vp, parallel.split not in NAMED_SPLITS
    kept_bf16 = spec.precision.first_layers_bf16 + spec.precision.last_layers_bf16
    fewest = max(spec.model.layers, 2 * count - 2 if parallel.split == "ends" else count, (kept_bf16 + 1) * parallel.pp)
    for layers in [spec.model.layers] if "model.layers" in typed else range(fewest, _MAX_LAYERS + 1):
        model = replace(spec.model, layers=layers, proxy=spec.model.proxy or layers != spec.model.layers)
        if explicit and "parallel.split" not in typed:
            parallel = replace(parallel, split=uneven_layout(model, count) if count > 1 else "even")
        yield replace(spec, model=model, parallel=parallel)


def _batched(spec: Spec, typed: Collection[str], first_time: bool) -> Spec:
    if "train.global_batch" in typed or not spec.data_ranks:
        return spec
    if not first_time and spec.train.global_batch % batch_multiple(spec) == 0:
        return spec
    two_passes = 2 * spec.train.micro_batch * spec.data_ranks * spec.parallel.pp
    return replace(spec, train=replace(spec.train, global_batch=two_passes))


def _runnable(spec: Spec, has_te: bool, here: bool) -> dict[str, Any]:
    """The `megatron.` settings that work on this layout with what is installed."""
    asked, settings = dict(spec.megatron), megatron_settings(spec)
    dropped = {name for name, (holds, _) in conditions(spec).items() if not holds and asked.get(name) is True}
    if spec.parallel.tp == 1:
        dropped.add("sequence_parallel")
    if not has_te:
        dropped |= {*needing_te(settings), "cross_entropy_loss_fusion"}
    if here and (version := installed_version("megatron-core")):
        dropped |= set(lacking_settings(settings, version))
    if here and asked.get("optimizer") not in ("adam", "sgd") and not importlib.util.find_spec("emerging_optimizers"):
        dropped.add("optimizer")
    expert_copies = spec.gpus // (spec.parallel.pp * spec.parallel.ep * spec.parallel.etp)
    if expert_copies % asked.get("num_distributed_optimizer_instances", 1):
        dropped |= {"num_distributed_optimizer_instances", "outer_dp_sharding_strategy"}
    can_flex = spec.parallel.ep * spec.parallel.etp > 1 and (not here or importlib.util.find_spec("deep_ep"))
    if asked.get("moe_token_dispatcher_type") == "flex" and not can_flex:
        dropped |= {"moe_token_dispatcher_type", "moe_expert_rank_capacity_factor"}
    if asked.get("moe_expert_rank_capacity_factor") and "moe_expert_rank_capacity_factor" in dropped:
        dropped |= {"moe_paged_stash", "use_transformer_engine_op_fuser", "cuda_graph_impl"}  # they need fixed shapes
    if spec.train.warmup <= asked.get("cuda_graph_warmup_steps", 3):
        dropped.add("cuda_graph_impl")
    kept = {name: value for name, value in asked.items() if name not in dropped}
    if "moe_token_dispatcher_type" in dropped:
        kept["moe_token_dispatcher_type"] = "alltoall"
    return kept | {
        name: min(kept[name], 1) for name in ("cpu_offloading_num_layers", "recompute_num_layers") if name in kept
    }


def _differences(before: Spec, after: Spec) -> Iterator[str]:
    for group in ("backend", "model", "precision"):
        if (old := getattr(before, group).name) != (new := getattr(after, group).name):
            yield f"{group}: {old} -> {new}"
    if before.model.layers != after.model.layers:
        yield f"model.layers: {before.model.layers} -> {after.model.layers}"
    if before.model.mtp_layers > after.model.mtp_layers:
        yield f"model.mtp_layers: {before.model.mtp_layers} -> {after.model.mtp_layers}"
    for section in ("parallel", "train"):
        for key, old in dataclasses.asdict(getattr(before, section)).items():
            if old != (new := getattr(getattr(after, section), key)):
                yield f"{section}.{key}: {_text(old)} -> {_text(new)}"


def _text(value: Any) -> str:
    return "off" if value is None else json.dumps(value).replace('"', "")
