"""The cases of gpu_check.py, most important first. Listing them loads neither torch nor Hydra."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from peers.rows import ROWS
from peers.sides import MEGATRON_LM

from gpu_cases import (
    bench,
    deepseek,
    finetuning,
    goodput,
    gpt_oss,
    inference,
    kernels,
    megatron,
    memory,
    nemotron,
    peers,
    profiles,
    qwen3_next,
    runs,
    step_kernels,
    tuning,
    update,
)
from gpu_cases.framework import (
    Case,
    Figures,
    Node,
    Requirement,
    Warmup,
    needs_capability,
    needs_gpu,
    needs_gpus,
    needs_module,
    needs_te,
    needs_variable,
)
from gpu_cases.warmups import serving, training

# The compute capability from which the torch backend has real kernels.
_TORCH_PRECISIONS = {"fp8cs": 8.9, "fp8ds": 8.9, "fp8row": 8.9, "fp8block": 9.0, "fp8mx": 10.0, "nvfp4": 10.0}
_REHEARSED = ("fp8cs", "nvfp4")  # one with a CPU kernel and one emulated; the others' cases are the same code
_TE_PRECISIONS = {
    "bf16": (8.0,),
    "fp8cs": (8.9,),
    "fp8ds": (8.9,),
    "fp8block": (9.0,),
    "fp8mx": (10.0, 12.0),
    "nvfp4": (10.0,),
}
_TRANSFORMERS = needs_module("transformers")
_MEGATRON = (needs_module("megatron"),)
_MEGATRON_FEATURES: dict[str, tuple[str, *tuple[Requirement, ...]]] = {
    "fp8cs": ("precision=fp8cs megatron.fp8_param_gather=true", needs_capability(8.9)),
    "fp8mx": ("precision=fp8mx megatron.fp8_param_gather=true", needs_capability(10.0, 12.0)),
    "nvfp4": ("precision=nvfp4", needs_capability(10.0)),
    "layer_graphs": ("megatron.cuda_graph_impl=transformer_engine megatron.cuda_graph_modules=[attn]",),
    "step_graph": ("megatron.cuda_graph_impl=full_iteration",),
    "cp": ("gpus=2 parallel.cp=2", needs_gpus(2)),
    "tp_overlap": ("gpus=2 parallel.tp=2 megatron.tp_comm_overlap=true", needs_gpus(2)),
    "tp_overlap_dgrad": (
        "gpus=2 parallel.tp=2 megatron.tp_comm_overlap=true megatron.tp_comm_overlap_rs_dgrad=true",
        needs_gpus(2),
    ),
    "fsdp": ("gpus=2 parallel.fsdp=true", needs_gpus(2)),
}

_FP8, _DENSE_FP8 = needs_capability(8.9), f"{runs.DENSE_PROXY} precision=fp8cs"
_BREAKDOWNS: dict[str, tuple[str, *tuple[Requirement, ...]]] = {
    "training": (runs.TWO_LAYERS, needs_gpu),
    "decode": ("workload=inference model=llama32_1b model.layers=2 infer.cuda_graph=true", needs_gpu),
    "megatron_graph": (
        f"{runs.TWO_LAYERS} backend=megatron precision=fp8cs megatron.cuda_graph_impl=full_iteration train.warmup=5",
        needs_te,
        _FP8,
        *_MEGATRON,
    ),
}
_LORA = "finetune.method=lora finetune.targets=[all]"
_WHOLE_SPANS = "finetune.example_len=72 finetune.example_spread=0"  # which CP need not pad, so the packs are the same
# Each job, and a change to it that must keep its losses.
_FINETUNING: dict[str, tuple[str, str, *tuple[Requirement, ...]]] = {
    "lora_fp8": (_LORA, "precision=fp8cs", needs_gpu, _FP8),
    "te_lora_fp8": (_LORA, "backend=te precision=fp8ds", needs_te, _FP8),
    "te_lora_nvfp4": (f"{_LORA} backend=te precision=nvfp4", "train.recompute=full", needs_te, needs_capability(10.0)),
    "te_lora_sharded": (f"{_LORA} backend=te precision=fp8cs", "gpus=2", needs_te, needs_gpus(2), _FP8),
    "lora_sharded": (f"{_LORA} precision=fp8cs", "gpus=2", needs_gpu, needs_gpus(2), _FP8),
    "lora_sharded_nvfp4": (f"{_LORA} precision=nvfp4", "gpus=2", needs_gpu, needs_gpus(2), needs_capability(10.0)),
    "megatron_sft": ("workload=finetune", "backend=megatron", needs_te, *_MEGATRON),
    "megatron_sft_cp": (_WHOLE_SPANS, "backend=megatron gpus=2 parallel.cp=2", needs_te, needs_gpus(2), *_MEGATRON),
    "megatron_lora_fp8": (_LORA, "backend=megatron precision=fp8cs", needs_te, _FP8, *_MEGATRON),
    "megatron_lora_tp": (_LORA, "backend=megatron gpus=2 parallel.tp=2", needs_te, needs_gpus(2), *_MEGATRON),
}
_CHECKOUT = needs_variable(MEGATRON_LM, "it needs --megatron-lm, a checkout of NVIDIA/Megatron-LM")


def _timed(
    name: str,
    purpose: str,
    check: Callable[[Node], Figures],
    allow_s: float,
    requirements: tuple[Requirement, ...] = (),
    warm: Iterable[Warmup] = (),
) -> Case:
    return Case(name, purpose, check, allow_s, requirements, alone=True, warmups=tuple(warm))


def _on_backend(name: str, job: str, allow_s: float, *requirements: Requirement) -> Case:
    backend, _, kind = name.partition("_")
    needed = (needs_te, *(_MEGATRON if backend == "megatron" else ()), *requirements)
    purpose = f"the job of {kind} on backend={backend}"
    job += f" backend={backend}"
    return _timed(name, purpose, runs.timed_case(job), allow_s, needed, [training(job)])


def _peer_row(name: str, allow_s: float, quick: bool = True) -> Case:
    row = ROWS[name]
    needed: tuple[Requirement, ...]
    needed = (needs_te, *_MEGATRON, _CHECKOUT) if "megatron_lm" in row.targets else (needs_gpu, _TRANSFORMERS)
    needed += (_FP8,) * ("fp8" in row.overrides)
    needed += (needs_module("peft"), needs_module("liger_kernel")) * ("peft" in row.targets)
    case = Case(f"peers_{name}", f"the {name} row of bench_peers.py", peers.row_case(name, quick), allow_s, needed)
    if row.memory:  # each process has an allocator of its own, and the eager peer holds several times what we do
        return replace(case, largest=f"{row.overrides} train.micro_batch=32 train.global_batch=32")
    return replace(case, alone=True, warmups=peers.row_warmups(name))


_FIRST = [
    _timed(
        "default", "the default job, with its power set against nvidia-smi's", runs.default_job, 55, (), [training("")]
    ),
    _timed("moe", "a four-layer Qwen3-30B-A3B in bf16", runs.moe_proxy, 25, (), [training(runs.MOE_PROXY)]),
    _timed(
        "fp8_speed",
        "an eight-layer Llama 8B in bf16 and fp8cs",
        runs.fp8_speed,
        50,
        (_FP8,),
        map(training, (runs.DENSE_PROXY, _DENSE_FP8)),
    ),
    _on_backend("te_fp8_speed", _DENSE_FP8, 25, _FP8),
    _on_backend("megatron_fp8_speed", _DENSE_FP8, 30, _FP8),
    _on_backend("te_moe", runs.MOE_PROXY, 30),
    _on_backend("megatron_moe", runs.MOE_PROXY, 30),
    _peer_row("llama_8b_decode", 30),
    _peer_row("llama_1b", 45),
    _peer_row("llama_8b_fp8", 45),
    _peer_row("qwen3_moe", 45),
    _peer_row("megatron_fp8", 45),
    Case("decode", "decode attention, and graphs that give the eager tokens", inference.decode, 110, cores=4),
    Case("oracle", "loss and gradients against transformers", kernels.oracle, 40, (_TRANSFORMERS,)),
    Case("products", "each real low-precision product against its emulation", kernels.products, 40),
]
_LATER = [
    _timed("update", "the one-pass update against torch's AdamW", update.check, 20),
    _timed("step_kernels", "a step's own kernels against the plain operators", step_kernels.check, 60, (needs_gpu,)),
    Case("fused_gradients", "fusing keeps every weight's gradient", tuning.gradients("torch"), 400),
    Case("te_fused_gradients", "the same on Transformer Engine", tuning.gradients("te"), 120, (needs_te,)),
    _timed(
        "fused_speed",
        "the fused step against the plain one",
        tuning.step_speed,
        110,
        (needs_gpu, _FP8),
        (training(job) for row in tuning.SPEED_ROWS for job in tuning.speed_jobs(row)),
    ),
    _timed("tuned_decode", "infer.tune_kernels against cuBLAS's kernels", tuning.decode, 240, (needs_gpu,)),
    _peer_row("llama_8b", 45),
    _peer_row("qwen3_moe_fp8", 45),
    _peer_row("llama_8b_decode_fp8", 60),
    _peer_row("megatron_moe", 50),
    Case("chunked_prefill", "prompts in chunks give the logits of whole ones", inference.chunked_prefill, 120),
    Case("no_host_sync", "a step never waits for the device", kernels.no_host_sync, 120),
    _timed(
        "inference",
        "Llama 3.1 8B served at concurrency 1 and 50",
        inference.llama,
        120,
        warm=(serving(f"{inference.LLAMA} infer.concurrency={load}") for load in inference.LOADS),
    ),
    Case("compiled", "compiled, recomputed steps give the eager losses", runs.compiled_matches_eager, 150),
    Case("compiled_gradients", "compiling keeps every weight's gradient", kernels.compiled_gradients, 150),
    Case("sharded", "two ranks give the losses of one", runs.sharded, 150, (needs_gpus(2),), cores=2),
    _timed("qwen3_next", "a Qwen3-Next proxy, and the DeltaNet against the CPU's", qwen3_next.check, 300),
    _timed("deepseek", "a DeepSeek proxy, and absorbed decoding against the CPU's", deepseek.check, 240),
    _timed("gpt_oss", "a GPT-OSS proxy, and windowed attention against the CPU's", gpt_oss.check, 240),
    _timed("nemotron", "a Nemotron proxy, and Mamba-2's scan against the CPU's", nemotron.check, 300),
    _timed("goodput", "a kill, a hang and a preemption, with their energy", goodput.check, 330, (needs_gpu,)),
    _timed(
        "memory", "the memory estimate against the allocator's peak", memory.check, 200, (needs_gpu,), memory.WARMUPS
    ),
    Case(
        "rehearsed_memory",
        "the peak of `harness rehearse` against the real one",
        memory.against_rehearsal,
        400,
        (needs_gpu, memory.needs_compiler),
        largest=memory.LARGEST,
    ),
    _peer_row("memory", 150),
    _peer_row("memory_long", 150),
    _peer_row("llama_1b_accumulated", 120),
    _peer_row("llama_8b_lora", 150),
    *(
        replace(
            _peer_row(name, 300, quick=False),
            name=f"peers_{name}_whole",
            purpose=f"the {name} row in longer rounds, with transformers also compiled whole",
        )
        for name in ("llama_1b", "qwen3_moe")
    ),
    Case("out_of_memory", "a job that is too large is stored as oom", runs.out_of_memory, 20, alone=True),
    Case("interrupt", "SIGTERM stores what was measured", runs.interrupt, 60),
    _timed("bench", "doctor --bench on every GPU, with NUMA binding and the marks", bench.system_bench, 90),
    Case("profile", "a trace holds the ranges and the kernels, and a snapshot the blocks", profiles.profile, 60),
    *(
        _timed(f"breakdown_{name}", f"where the step of {name} goes", profiles.breakdown_case(job), 90, tuple(needed))
        for name, (job, *needed) in _BREAKDOWNS.items()
    ),
    _timed(
        "attention",
        "the cuDNN and flash kernels run when named",
        runs.attention_kernels,
        60,
        (needs_gpu,),
        (training(f"{runs.TWO_LAYERS} train.attention={kernel}") for kernel in ("cudnn", "flash")),
    ),
    *(
        Case(
            f"torch_{name}",
            f"dense and MoE training in {name} follows bf16",
            runs.precision_case("torch", name),
            300,
            (needs_capability(capability), *([] if name in _REHEARSED else [needs_gpu])),
        )
        for name, capability in _TORCH_PRECISIONS.items()
    ),
    *(
        Case(
            f"te_{name}",
            f"Transformer Engine in {name} follows torch in bf16",
            runs.precision_case("te", name),
            150,
            (needs_te, needs_capability(*capabilities)),
        )
        for name, capabilities in _TE_PRECISIONS.items()
    ),
    Case(
        "te_sharded",
        "Transformer Engine with FSDP2, recomputation and delayed scaling",
        runs.te_sharded,
        150,
        (needs_te, needs_capability(8.9), needs_gpus(2)),
        cores=2,
    ),
    Case("megatron", "Megatron gives the torch backend's losses", megatron.against_torch, 120, _MEGATRON),
    Case("megatron_smoke", "a recipe's code path on a tiny model", megatron.smoke, 120, (needs_gpu, *_MEGATRON)),
    Case(
        "megatron_layouts",
        "tensor, expert and pipeline parallelism over NCCL",
        megatron.layouts,
        200,
        (needs_gpu, needs_gpus(2), *_MEGATRON),
        cores=2,
    ),
    *(
        Case(
            f"megatron_{name}",
            f"Megatron keeps its losses with {overrides}",
            megatron.with_settings(*overrides.split()),
            120,
            (needs_te, *_MEGATRON, *requirements),
            alone="tp_overlap" in name,  # its kernels spin while they wait for the other rank, and time out
            cores=2 if "gpus=2" in overrides else 1,
        )
        for name, (overrides, *requirements) in _MEGATRON_FEATURES.items()
    ),
    Case(
        "inference_tp",
        "two ranks serve the tokens of one",
        inference.tensor_parallel,
        150,
        (needs_gpu, needs_gpus(2)),
        cores=2,
    ),
    *(
        _timed(
            f"inference_{backend}_{name}",
            f"dense and MoE models are served in {name} on {backend}",
            inference.precision_case(backend, name),
            200,
            (needs_gpu, needs_capability(*capabilities), *([needs_te] * (backend == "te"))),
            (
                serving(inference.served_proxy(model, backend, name))
                for model in inference.SERVED_PROXIES
                if backend == "torch"
            ),
        )
        for backend in ("torch", "te")
        for name, capabilities in _TE_PRECISIONS.items()
        if name != "fp8ds"
    ),
    *(
        Case(
            f"packs_{backend}_{name}",
            f"packs of {job} give the CPU's gradients on {backend}, with no recompiling",
            finetuning.packs(backend, name),
            120,
            (needs_te,) if backend == "te" else () if name == "lora" else (needs_gpu,),
        )
        for backend, jobs in finetuning.MODELS.items()
        for name, job in jobs.items()
    ),
    *(
        Case(
            name,
            f"{job} keeps its losses with {change}",
            finetuning.same_losses(job, change),
            150,
            tuple(requirements),
            cores=2 if "gpus=2" in change else 1,
        )
        for name, (job, change, *requirements) in _FINETUNING.items()
    ),
    Case("emulated", "NVFP4 emulation runs when asked for, and says so", runs.emulated, 60),
]
CASES = {case.name: case for case in (*(replace(case, first=True) for case in _FIRST), *_LATER)}
