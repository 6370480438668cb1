"""The cases of gpu_check.py, most important first. Listing them loads neither torch nor Hydra."""

from peers.rows import ROWS

from gpu_cases import bench, goodput, inference, kernels, megatron, memory, peers, qwen3_next, runs, update
from gpu_cases.framework import Case, Requirement, needs_capability, needs_gpu, needs_gpus, needs_module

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
    "fsdp": ("gpus=2 parallel.fsdp=true", needs_gpus(2)),
}

_ORDERED = [
    Case("default", "the default job, with its power set against nvidia-smi's", runs.default_job, 150),
    Case("oracle", "loss and gradients against transformers", kernels.oracle, 60, (needs_module("transformers"),)),
    Case("update", "the one-pass update against torch's AdamW", update.check, 40),
    Case("moe", "a four-layer Qwen3-30B-A3B in bf16", runs.moe_proxy, 150),
    Case("products", "each real low-precision product against its emulation", kernels.products, 60),
    Case("fp8_speed", "an eight-layer Llama 8B in bf16 and fp8cs", runs.fp8_speed, 270, (needs_capability(8.9),)),
    Case("no_host_sync", "a step never waits for the device", kernels.no_host_sync, 120),
    Case("decode", "decode attention, and graphs that give the eager tokens", inference.decode, 200),
    Case("inference", "Llama 3.1 8B served at concurrency 1 and 50", inference.llama, 300),
    Case("compiled", "compiled, recomputed steps give the eager losses", runs.compiled_matches_eager, 150),
    Case("compiled_gradients", "compiling keeps every weight's gradient", kernels.compiled_gradients, 150),
    Case("sharded", "two ranks give the losses of one", runs.sharded, 150, (needs_gpus(2),)),
    Case("qwen3_next", "the DeltaNet against the CPU's, then a Qwen3-Next proxy", qwen3_next.check, 300),
    Case("goodput", "a kill, a hang and a preemption, with their energy", goodput.check, 330, (needs_gpu,)),
    Case("memory", "the memory estimate against the allocator's peak", memory.check, 400, (needs_gpu,)),
    *(
        Case(
            f"peers_{name}", f"the {name} row of bench_peers.py", peers.row_case(name), 420, (needs_gpu, _TRANSFORMERS)
        )
        for name, row in ROWS.items()
        if row.device != "cpu"
    ),
    Case("out_of_memory", "a job that is too large is stored as oom", runs.out_of_memory, 60),
    Case("interrupt", "SIGTERM stores what was measured", runs.interrupt, 60),
    Case("bench", "doctor --bench on every GPU, with NUMA binding", bench.system_bench, 90),
    Case("profile", "a profiler trace holds the ranges and the kernels", runs.profile, 60),
    Case("attention", "the cuDNN and flash kernels run when named", runs.attention_kernels, 150, (needs_gpu,)),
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
            (needs_gpu, needs_module("transformer_engine"), needs_capability(*capabilities)),
        )
        for name, capabilities in _TE_PRECISIONS.items()
    ),
    Case(
        "te_sharded",
        "Transformer Engine with FSDP2, recomputation and delayed scaling",
        runs.te_sharded,
        150,
        (needs_gpu, needs_module("transformer_engine"), needs_capability(8.9), needs_gpus(2)),
    ),
    Case("megatron", "Megatron gives the torch backend's losses", megatron.against_torch, 120, _MEGATRON),
    Case("megatron_smoke", "a recipe's code path on a tiny model", megatron.smoke, 120, (needs_gpu, *_MEGATRON)),
    Case(
        "megatron_layouts",
        "tensor, expert and pipeline parallelism over NCCL",
        megatron.layouts,
        200,
        (needs_gpu, needs_gpus(2), *_MEGATRON),
    ),
    *(
        Case(
            f"megatron_{name}",
            f"Megatron keeps its losses with {overrides}",
            megatron.with_settings(*overrides.split()),
            120,
            (needs_gpu, needs_module("transformer_engine"), *_MEGATRON, *requirements),
        )
        for name, (overrides, *requirements) in _MEGATRON_FEATURES.items()
    ),
    Case(
        "inference_tp",
        "two ranks serve the tokens of one",
        inference.tensor_parallel,
        150,
        (needs_gpu, needs_gpus(2)),
    ),
    *(
        Case(
            f"inference_{backend}_{name}",
            f"dense and MoE models are served in {name} on {backend}",
            inference.precision_case(backend, name),
            200,
            (needs_gpu, needs_capability(*capabilities), *([needs_module("transformer_engine")] * (backend == "te"))),
        )
        for backend in ("torch", "te")
        for name, capabilities in _TE_PRECISIONS.items()
        if name != "fp8ds"
    ),
    Case("emulated", "NVFP4 emulation runs when asked for, and says so", runs.emulated, 60),
]
CASES = {case.name: case for case in _ORDERED}
