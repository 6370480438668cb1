"""The same model in transformers, with SDPA."""

import importlib
from typing import Any

import torch
import transformers
from torch.nn.utils.parametrize import register_parametrization
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models import llama, qwen3_moe  # noqa: F401 (loaded before memory is measured)

from harness.config.spec import Spec
from harness.measure.device import Device
from peers.rows import BY_LAYER
from peers.sides import Work, peer_training


class _InBf16(torch.nn.Module):
    """Autocast does not reach the grouped product, which would run in the weights' fp32."""

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.bfloat16()


def training(spec: Spec, device: Device, variant: str) -> Work:
    # Compiled, `sdpa` assumes packed sequences and builds a mask, which doubles the work. Another name gets none.
    AttentionInterface.register("causal_sdpa", sdpa_attention_forward)
    model = random_model(spec, device, variant, torch.float32, "causal_sdpa").train()
    if spec.precision.dtype == "bfloat16" and "grouped_mm" in variant:
        for experts in [layer.mlp.experts for layer in model.model.layers]:
            for name in list(dict(experts.named_parameters())):
                register_parametrization(experts, name, _InBf16(), unsafe=True)
    if "liger" in variant:
        importlib.import_module("liger_kernel.transformers")._apply_liger_kernel_to_instance(model)

    def loss_of(inputs: Any, targets: Any) -> Any:
        return model(inputs, labels=targets, shift_labels=targets, use_cache=False).loss

    if BY_LAYER in variant:
        for module in (*model.model.layers, model.model.norm):
            module.compile()
        model.loss_function = torch.compile(model.loss_function)
    whole = "compiled" in variant and BY_LAYER not in variant
    return peer_training(spec, device, model, torch.compile(loss_of) if whole else loss_of)


def decoding(spec: Spec, device: Device, variant: str) -> Work:
    model, infer = random_model(spec, device, variant, getattr(torch, spec.precision.dtype)).eval(), spec.infer
    torch.manual_seed(0)
    prompts = torch.randint(spec.model.vocab, (infer.concurrency, infer.input_len)).to(device.torch)
    options = {"max_new_tokens": infer.output_len, "do_sample": False, "attention_mask": torch.ones_like(prompts)}
    if "compiled" in variant:
        compiling = transformers.CompileConfig()
        compiling._compile_all_devices = True  # or it compiles on a GPU alone
        options |= {"cache_implementation": "static", "compile_config": compiling}

    def generate() -> None:
        assert model.generate(prompts, **options).size(1) == infer.positions

    return Work(generate, sum(parameter.numel() for parameter in model.parameters()))


def random_model(spec: Spec, device: Device, variant: str, dtype: torch.dtype, attention: str = "sdpa") -> Any:
    model = spec.model
    settings: dict[str, Any] = {
        "hidden_size": model.hidden,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "head_dim": model.head_dim,
        "vocab_size": model.vocab,
        "intermediate_size": model.ffn or model.expert_ffn,
        "tie_word_embeddings": model.tied_embeddings,
        "max_position_embeddings": 8192,
        "eos_token_id": None,
    }
    options: dict[str, Any] = {"dtype": dtype, "attn_implementation": attention}
    if model.experts:
        settings |= {"num_experts": model.experts, "num_experts_per_tok": model.top_k}
        settings |= {"moe_intermediate_size": model.expert_ffn, "norm_topk_prob": model.norm_topk_prob}
        # We compute the balancing loss in training, and without it routing would drift to a few experts.
        settings |= {"output_router_logits": not spec.serves, "router_aux_loss_coef": model.aux_loss_coeff}
        options["experts_implementation"] = "grouped_mm" if "grouped_mm" in variant else "eager"
    torch.manual_seed(spec.seed)
    with device.torch:
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(model.family, **settings), **options)
