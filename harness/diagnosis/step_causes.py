"""Causes within the step: from its profile if it has one, and else from its settings and its plan."""

from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import Any

from harness.config.megatron import conditions, megatron_settings
from harness.diagnosis.case import TRANSFERS, Case
from harness.diagnosis.cause import Cause
from harness.estimate.throughput import Projection
from harness.metrics.readings import Missing
from harness.results.flags import Flag

_LEAST_MEASURED, _LEAST_BUBBLE, _LEAST_PROJECTED, _LEAST_FALLBACK = 0.10, 0.10, 0.25, 0.02  # of the step
_PAST_THE_RECIPE = 0.02  # by which a share must exceed the reference recipe's own
_PAST_THE_PLAN = 2.0  # times
_SIZES = ("gpus", "parallel.tp", "parallel.pp", "parallel.vp", "parallel.cp", "train.global_batch", "train.micro_batch")
_FALLBACK_FLAGS = (Flag.LOCAL_LAYERS, Flag.EXPERT_LOOP, Flag.PLAIN_DELTA_RULE, Flag.PLAIN_SCAN, Flag.EMULATED)
_SLOW_ATTENTION = ("efficient", "math")
_SEARCH = "`harness plan --search` ranks other layouts."


def step_causes(case: Case, costs: Mapping[str, float]) -> Iterator[Cause]:
    """`costs` has the shares of the machine's causes, whose time a profile shows as communication or as idle."""
    yield from filter(None, [_bubble(case)])
    if case.on_cpu:  # gloo and Python take much of any step there, and say nothing of a GPU
        return
    waiting = costs.get("slow_rank", 0) + bubble_share(case.result.setting)
    if case.parts_s:
        found = [_communication(case, waiting), _host_wait(case, costs.get("data_wait", 0)), _copies(case)]
    else:
        found = [_projected_communication(case), _unprofiled_host_wait(case)]
    yield from filter(None, found)
    yield from _fallbacks(case)


def _micro_batches(setting: Callable[[str], Any]) -> float | None:
    sizes = list(map(setting, _SIZES))
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        return None
    gpus, tp, pp, _, cp, global_batch, micro_batch = sizes
    return global_batch * tp * pp * cp / (micro_batch * gpus)


def bubble_share(setting: Callable[[str], Any]) -> float:
    """With equal stages (Narayanan et al., arXiv:2104.04473). It is 0 where the layout is not stated."""
    if not (count := _micro_batches(setting)):
        return 0
    waits = setting("parallel.pp") - 1
    return waits / (setting("parallel.vp") * count + waits)


def _bubble(case: Case) -> Cause | None:
    setting = case.result.setting
    share, recipe = bubble_share(setting), case.recipe
    own = bubble_share(lambda key: attrgetter(key)(recipe)) if recipe else 0
    if share < max(_LEAST_BUBBLE, own + _PAST_THE_RECIPE):
        return None
    stages, chunks = setting("parallel.pp"), setting("parallel.vp")
    seen = f"{stages} stages fill and drain around {_micro_batches(setting):g} micro-batch(es) a step"
    seen += f", with parallel.vp={chunks}" * (chunks > 1) + f"; the recipe's bubble is {own:.0%}" * bool(recipe)
    ways = ["a larger train.global_batch", *["train.micro_batch=1"] * (setting("train.micro_batch") > 1)]
    remedy = f"Try {', '.join(ways)}, a larger parallel.vp or a smaller parallel.pp."
    return Cause("pipeline_bubble", seen, remedy, share, "computed")


def _transfers_share(plan: Projection | Missing) -> float | None:
    if isinstance(plan, Missing):
        return None
    return sum(plan.parts_s[name] for name in TRANSFERS) / plan.step_time_s


def _communication(case: Case, waiting: float) -> Cause | None:
    exposed = case.profiled_share(case.parts_s.get("exposed_communication", 0))
    if (share := exposed - waiting) < _LEAST_MEASURED:
        return None
    seen = f"for {exposed:.0%} of the step only collectives run"
    seen += f", of which {waiting:.0%} is put down to the bubble or a slow rank" * (waiting >= 0.005)
    if (hidden := case.metric("communication_hidden_share")) is not None:
        seen += f"; compute hides {hidden:.0%} of all communication"
    remedy = _less_traffic(case)
    if (planned := _transfers_share(case.plan)) is not None:
        seen += f"; the plan expects {planned:.0%}"
        if share > _PAST_THE_PLAN * planned:
            remedy = (
                "That is far more than the layout explains. Check the fabric with `harness doctor --bench`, "
                "and look for a late rank with profile.ranks=all."
            )
    return Cause("exposed_communication", _with_span(case, seen), remedy, share, "measured")


def _projected_communication(case: Case) -> Cause | None:
    share, own = _transfers_share(case.plan), _transfers_share(case.recipe_plan)
    least = _LEAST_MEASURED if case.seen(Flag.PAST_NVLINK) else _LEAST_PROJECTED
    if isinstance(case.plan, Missing) or share is None or share < max(least, (own or 0) + _PAST_THE_RECIPE):
        return None
    most = max(TRANSFERS, key=case.plan.parts_s.__getitem__).replace("_", " ")
    seen = f"the plan expects it of this layout, most of all for {most}"
    return Cause("exposed_communication", _with_span(case, seen), _less_traffic(case), share, "projected")


def _with_span(case: Case, seen: str) -> str:
    return "; ".join(filter(None, (seen, case.seen(Flag.PAST_NVLINK))))


def _less_traffic(case: Case) -> str:
    if (spec := case.spec) is None:
        return "Overlap the collectives with compute, keep the busiest group within NVLink, and check the fabric."
    if spec.serves:
        return "Try fewer GPUs, or a larger infer.concurrency."
    parallel, on_megatron = spec.parallel, spec.backend.name == "megatron"
    settings = megatron_settings(spec) if on_megatron else {}
    overlaps = {
        "overlap_grad_reduce": spec.data_ranks > 1,
        "overlap_param_gather": spec.data_ranks > 1,
        "tp_comm_overlap": conditions(spec)["tp_comm_overlap"][0],
        "overlap_moe_expert_parallel_comm": parallel.ep > 1,
    }
    ways = [
        f"megatron.{name}=true" for name, helps in overlaps.items() if on_megatron and helps and not settings.get(name)
    ]
    if parallel.fsdp and not on_megatron:
        ways += ["parallel.reshard_after_forward=false"] * parallel.reshard_after_forward
        ways += ["parallel.replicas=NODES"] * (spec.shards > (spec.hardware.nvlink_gpus or spec.shards))
    return f"Try {', '.join([*ways, 'a larger train.micro_batch'])}. {_SEARCH}"


def _host_wait(case: Case, data_share: float) -> Cause | None:
    """The profiler slows the host and not the kernels, so what it added to the step comes off the idle time."""
    profiled_s, idle_s = sum(case.parts_s.values()), case.parts_s.get("idle", 0)
    added_s = max(profiled_s - (case.step_s or profiled_s), 0)
    share = (idle_s - added_s) / (profiled_s - added_s) - data_share
    if share < _LEAST_MEASURED:
        return None
    seen = f"the GPU is idle for {idle_s / profiled_s:.0%} of the profiled step"
    if (host_s := case.metric("host_wait_s")) is not None:
        seen += f", and for {host_s / profiled_s:.0%} the next kernel had not been launched"
    if launches := case.metric("launches_per_step"):
        seen += f"; a step has {launches:,.0f} launches"
    seen += f"; profiling added {added_s / profiled_s:.0%}, which is left out" * (added_s >= 0.005 * profiled_s)
    return Cause("host_wait", seen, _fewer_launches(case), share, "measured" if case.step_s else "at most")


def _unprofiled_host_wait(case: Case) -> Cause | None:
    if case.spec and case.serves and not case.spec.infer.cuda_graph:
        return Cause("host_wait", "the host launches each kernel of each decode step", _fewer_launches(case))
    if isinstance(plan := case.plan, Missing) or (share := plan.parts_s["host"] / plan.step_time_s) < _LEAST_PROJECTED:
        return None
    seen = "the plan expects kernels too short to keep the GPU busy"
    return Cause("host_wait", seen, _fewer_launches(case), share, "projected")


def _fewer_launches(case: Case) -> str:
    if (spec := case.spec) is None:
        return "Launch less (CUDA graphs, compilation, a larger batch), and look for reads from the GPU and data waits."
    if spec.serves:
        ways = {"infer.cuda_graph=true": not spec.infer.cuda_graph, "train.compile=true": not spec.train.compile}
    elif spec.backend.name == "megatron":
        graphs = megatron_settings(spec).get("cuda_graph_impl", "none") != "none"
        ways = {"CUDA graphs (megatron.cuda_graph_impl)": not graphs, "a larger train.micro_batch": True}
    else:
        ways = {"train.compile=true": not spec.train.compile, "a larger train.micro_batch": True}
    return f"Try {', '.join([*(way for way, helps in ways.items() if helps), 'idle cores near each GPU'])}."


def _copies(case: Case) -> Cause | None:
    if (share := case.profiled_share(case.parts_s.get("copies", 0))) < _LEAST_MEASURED:
        return None
    remedy = "Offload less to the host, and check the GPU's link to it with `harness doctor --bench`."
    return Cause("copies", f"for {share:.0%} of the step only copies run", remedy, share, "measured")


def _fallbacks(case: Case) -> Iterator[Cause]:
    kernels = case.metric("fallback_kernels") or ()
    share = case.profiled_share(sum(kernel["time_s"] for kernel in kernels)) if case.parts_s else 0
    remedy = "Use bf16 or lower, sizes that are multiples of 16, and a newer container."
    if share >= _LEAST_FALLBACK:
        seen = "; ".join(dict.fromkeys(str(kernel.get("why") or kernel["name"][:80]) for kernel in kernels))
        yield Cause("fallback_kernel", seen, remedy, min(share, 1), "at most")
    elif (attention := case.result.method.get("attention_kernel")) in _SLOW_ATTENTION:
        yield Cause("fallback_kernel", f"attention ran on the {attention} kernel, not cuDNN's or flash", remedy)
    for flag in _FALLBACK_FLAGS:
        if found := case.seen(flag):
            yield Cause("fallback_kernel", found, flag.advice)
