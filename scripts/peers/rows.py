"""What is measured, and against which targets. Every side takes its shapes from the same Spec."""

import importlib.util
from dataclasses import dataclass, field

_SMALL = "model.layers=4 model.vocab=8192 model.head_dim=64 model.kv_heads=2 precision=fp32"
_DENSE = f"model=tiny {_SMALL} model.hidden=384 model.heads=6 model.ffn=1024"
_MOE = f"model=tiny_moe {_SMALL} model.hidden=256 model.heads=4 model.experts=64 model.top_k=8 model.expert_ffn=96"
_BATCH = "train.seq_len=512 train.micro_batch=2 train.global_batch=2 train.lr=3e-4"
_DECODE = "infer.input_len=64 infer.output_len=128 infer.concurrency=8 infer.requests=8"
_FOUR_PASSES = "train.micro_batch=1 train.global_batch=4 train.seq_len=8192"
_1B = f"model=llama32_1b precision=bf16 {_FOUR_PASSES}"
_8B = f"model=llama31_8b model.layers=8 {_FOUR_PASSES}"
_A3B = "model=qwen3_30b_a3b model.layers=4 train.micro_batch=2 train.global_batch=8 train.seq_len=4096"
_MEGATRON = "backend=megatron train.micro_batch=1 train.global_batch=4"
_8B_DECODE = "model=llama31_8b infer.input_len=64 infer.output_len=256 infer.requests=1"
_LORA = "workload=finetune finetune.method=lora"
_8B_PACKS = "model=llama31_8b train.micro_batch=1 train.global_batch=4 train.seq_len=4096"
_DENSE_TARGETS: dict[str, float | None] = {"torchtitan": 1.15, "transformers": 1.2}
BY_LAYER = "compiled by layer"
LIGER, LIGER_LOSS = "liger", "liger loss"
FLASH_ATTENTIONS = {"flash_attention_3": "flash_attn_interface", "flash_attention_2": "flash_attn"}  # and their modules
PLAIN_STEP = "train.fused_wgrad=false train.quantize_once=false"
COUNTS_HARDWARE = "h100"


@dataclass(frozen=True)
class Row:
    device: str
    overrides: str
    targets: dict[str, float | None] = field(default_factory=dict)  # peer: our figure over theirs, on a GPU
    memory: bool = False  # lower is better
    least_mfu: float | None = None
    least_bandwidth_share: float | None = None
    least_tflops: float | None = None


@dataclass(frozen=True)
class CountedRow:
    """A row of bench_counts.py."""

    overrides: str
    baseline_bytes: float | None = None  # the non-GEMM bytes of commit 09b2756, by the same count
    most_launches: int | None = None


ROWS = {
    # The CPU rows are smoke tests of the script.
    "dense": Row("cpu", f"{_DENSE} {_BATCH}", {"transformers": None}),
    "moe": Row("cpu", f"{_MOE} {_BATCH}", {"transformers": None}),
    "dense_lora": Row("cpu", f"{_DENSE} {_BATCH} {_LORA}", {"peft": None}),
    "dense_decode": Row("cpu", f"{_DENSE} {_DECODE}", {"transformers": None}),
    "moe_decode": Row("cpu", f"{_MOE} {_DECODE}", {"transformers": None}),
    "memory": Row("any", f"{_DENSE} {_BATCH} model.vocab=128256", {"transformers": 0.6}, memory=True),
    "memory_long": Row(
        "any", f"{_DENSE} {_BATCH} model.vocab=128256 train.seq_len=2048", {"transformers": 0.6}, memory=True
    ),
    "llama_1b": Row("cuda", _1B, _DENSE_TARGETS, least_mfu=0.5),
    "llama_8b": Row("cuda", f"{_8B} precision=bf16", _DENSE_TARGETS, least_mfu=0.6),
    "llama_8b_fp8": Row("cuda", f"{_8B} precision=fp8cs", {"our_bf16": 1.4, "torchtitan": 1.1}),
    "qwen3_moe": Row("cuda", f"{_A3B} precision=bf16", {"torchtitan": 1.25, "transformers": 1.5}, least_tflops=300),
    "qwen3_moe_fp8": Row("cuda", f"{_A3B} precision=fp8cs", {"our_bf16": 1.0}),
    "llama_8b_decode": Row("cuda", f"{_8B_DECODE} precision=bf16", least_bandwidth_share=0.85),
    "llama_8b_decode_fp8": Row("cuda", f"{_8B_DECODE} precision=fp8cs", {"our_bf16": 1.5}),
    "megatron_fp8": Row("cuda", f"{_8B} precision=fp8cs {_MEGATRON}", {"megatron_lm": 1.0}),
    # The two sides draw other starting weights, and only forced routing gives their experts the same work.
    "megatron_moe": Row("cuda", f"{_A3B} precision=bf16 {_MEGATRON} train.routing=balanced", {"megatron_lm": 1.0}),
    "llama_1b_accumulated": Row("cuda", f"{_1B} train.global_batch=8", _DENSE_TARGETS),
    "llama_8b_lora": Row("cuda", f"{_8B_PACKS} {_LORA} precision=bf16", {"peft": 1.15}),
}
COUNTED_ROWS = {
    "llama_1b": CountedRow(ROWS["llama_1b"].overrides, 244.5e9),
    "llama_8b": CountedRow(ROWS["llama_8b"].overrides, 346.5e9),
    "llama_8b_fp8": CountedRow(ROWS["llama_8b_fp8"].overrides, 511.8e9, most_launches=2000),
    "qwen3_moe": CountedRow(ROWS["qwen3_moe"].overrides, 305.8e9),
    **{name: CountedRow(ROWS[name].overrides) for name in ("qwen3_moe_fp8", "llama_8b_decode", "llama_8b_decode_fp8")},
    "llama_8b_lora": CountedRow(ROWS["llama_8b_lora"].overrides),
}


def variants(side: str, row: Row, on_gpu: bool) -> list[str]:
    """The ways to run a side, of which its best counts. On a GPU time is dear, so the slowest are left out."""
    if "megatron_lm" in row.targets:
        return ["its own fusions"]
    modes = ["compiled"] if on_gpu else ["eager", "compiled"]
    if side == "torchtitan" and "fp8" in row.overrides:  # its option to leave narrow layers in bf16
        return [*modes, "compiled auto_filter"]
    if side == "peft":
        return peft_variants() if on_gpu else ["eager", BY_LAYER]
    if side != "transformers":
        return modes
    ways = ["eager", "compiled"]
    if on_gpu and not row.memory:
        ways += [BY_LAYER, *[LIGER] * bool(importlib.util.find_spec("liger_kernel"))]
    if "moe" in row.overrides or "a3b" in row.overrides:  # its loop over experts cannot be compiled whole
        return [*([] if on_gpu else ["eager"]), *(f"{way} grouped_mm" for way in ways)]
    return ways


def peft_variants() -> list[str]:
    """Each is tried on torch's varlen kernel, and on the newest FlashAttention that is installed."""
    ways = [LIGER, BY_LAYER, f"{BY_LAYER}, {LIGER_LOSS}"]
    installed = [name for name, module in FLASH_ATTENTIONS.items() if importlib.util.find_spec(module)]
    return [*ways, *(f"{way}, {name}" for name in installed[:1] for way in ways)]


def is_quick(side: str, variant: str) -> bool:
    """transformers in one graph compiles for minutes, and cannot be compiled ahead on a shallower model."""
    return side != "transformers" or "compiled" not in variant or BY_LAYER in variant
