"""What people call the models, systems and frameworks that results name by key."""

import functools
import re

from harness.explorer.values import mapping, text
from harness.results.record import Result

UNSTATED = "not stated"
PRECISIONS = {  # widest first
    "fp32": "FP32",
    "bf16": "BF16",
    "fp8": "FP8 (recipe not stated)",
    "fp8cs": "FP8 current scaling",
    "fp8ds": "FP8 delayed scaling",
    "fp8row": "FP8 row-wise",
    "fp8block": "FP8 block-wise",
    "fp8mx": "MXFP8",
    "int8": "INT8",
    "nvfp4": "NVFP4",
}
_FAMILIES = {
    "gpt3": "GPT-3",
    "gpt_oss": "GPT-OSS",
    "llama31": "Llama 3.1",
    "llama32": "Llama 3.2",
    "mistral": "Mistral",
    "nemotronh": "Nemotron-H",
    "phi4": "Phi-4",
    "qwen25": "Qwen2.5",
    "qwen35": "Qwen3.5",
    "qwen3_next": "Qwen3-Next",
    "qwen3": "Qwen3",
}
_MODELS = {  # whose keys end in no plain size
    "deepseek_v2_lite": "DeepSeek-V2-Lite",
    "deepseek_v3": "DeepSeek-V3",
    "kimi_k2": "Kimi K2",
    "mixtral_8x7b": "Mixtral 8x7B",
    "nemotron_3_5_lightning": "Nemotron 3.5 Lightning",
    "nemotron_3_nano": "Nemotron 3 Nano",
    "nemotron_3_super": "Nemotron 3 Super",
    "nemotron_3_ultra": "Nemotron 3 Ultra",
}
_FLAGS = {  # where the name, with spaces, would not explain itself
    "expert_loop": "experts run one by one",
    "local_layers": "no Transformer Engine",
    "plain_delta_rule": "slow DeltaNet kernels",
    "plain_scan": "slow Mamba kernels",
    "text_only": "no vision tower",
    "past_nvlink": "traffic beyond NVLink",
    "unknown_gpu": "an unknown GPU",
    "mixed_gpus": "mixed kinds of GPU",
    "above_peak": "above the GPU's peak",
    "unsteady": "unsteady step times",
    "no_warmup": "no warm-up",
    "partial": "an unfinished run",
    "straggler": "a slow rank",
    "below_mark": "a slow fabric",
    "throttled": "a throttled GPU",
    "power_limited": "a lowered power limit",
    "shared_gpu": "a shared GPU",
    "short_window": "a short measured window",
    "short_output": "short answers",
    "long_output": "long answers",
    "input_differs": "other prompt lengths",
    "prefix_cache": "cached prompts",
    "ended_early": "ended early",
    "overloaded": "a growing queue",
    "client_limited": "limited by the client",
    "retokenized": "tokens counted by the client",
    "cut_line": "a log cut short",
    "several_runs": "several runs in one log",
    "figures_differ": "figures that disagree",
}
_LIBRARIES = {"te": ("Transformer Engine", "transformer-engine"), "megatron": ("Megatron-Core", "megatron-core")}


@functools.cache
def model_title(name: str) -> str:
    match = re.fullmatch(rf"({'|'.join(_FAMILIES)})_(\d+(?:_\d)?b)(?:_(a\d+b))?", name)
    if not match:
        return _MODELS.get(name, name)
    size = "-".join(filter(None, (match[2].replace("_", "."), match[3])))
    return f"{_FAMILIES[match[1]]} {size.upper()}"


def hardware_title(name: str) -> str:
    if name.startswith("tpu_"):
        return f"TPU {name[4:]}"
    if re.fullmatch(r"cpu|[a-z]{1,2}\d+s?(_[a-z0-9]+)*", name):
        return name.upper().replace("_", " ").replace("PCIE", "PCIe")
    return name


def flag_title(name: str) -> str:
    """As it stands in a sentence."""
    return _FLAGS.get(name, name.replace("_", " "))


def framework_version(result: Result) -> str:
    system = result.system
    if stated := " ".join(filter(None, (text(system.get("framework")), text(system.get("framework_version"))))):
        return stated
    if endpoint := text(result.setting("infer.endpoint")):
        return f"server at {re.sub(r'^https?://|/v1$', '', endpoint)}"
    libraries = mapping(system.get("libraries"))
    if not (torch := text(libraries.get("torch") or system.get("torch"))):
        return UNSTATED
    if backend := _LIBRARIES.get(text(result.setting("backend"))):
        return f"{backend[0]} {text(libraries.get(backend[1]))}".strip() + f" on PyTorch {torch}"
    return f"PyTorch {torch}"
