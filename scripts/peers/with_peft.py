"""LoRA on the same packs in transformers, with peft's adapters and, on a GPU, Liger's kernels."""

import importlib
from typing import Any

import peft
import torch
from peft.helpers import disable_input_dtype_casting
from torch import Tensor
from transformers import AttentionInterface

from harness.config.spec import Spec
from harness.data.batch import Batch, Packing
from harness.measure.device import Device
from harness.models.packed_attention import packed_attention
from peers.rows import BY_LAYER, FLASH_ATTENTIONS, LIGER, LIGER_LOSS
from peers.sides import Work, peer_training
from peers.with_transformers import random_model

# transformers keeps apart the GEMMs that we fuse, so each gets an adapter of its own.
MODULES = {
    "qkv": ("q_proj", "k_proj", "v_proj"),
    "out": ("o_proj",),
    "gate_up": ("gate_proj", "up_proj"),
    "down": ("down_proj",),
}
_IGNORED = -100


def training(spec: Spec, device: Device, variant: str) -> Work:
    if not spec.uses_lora or spec.model.experts or spec.precision.quantized:
        raise ValueError("this side takes LoRA on a dense model, in bf16 or fp32")
    AttentionInterface.register("varlen", _varlen)
    attention = next((name for name in FLASH_ATTENTIONS if name in variant), "varlen")
    base = random_model(spec, device, variant, getattr(torch, spec.precision.dtype), attention).train()
    frozen = sum(parameter.numel() for parameter in base.parameters())
    if spec.device == "cuda":
        _with_liger(base, variant)
    modules = [module for target in spec.finetune.targets for module in MODULES[target]]
    config = peft.LoraConfig(r=spec.finetune.rank, lora_alpha=spec.finetune.alpha, target_modules=modules)
    model = peft.get_peft_model(base, config)
    if BY_LAYER in variant:
        for module in (*base.model.layers, base.model.norm):
            module.compile()
        base.loss_function = torch.compile(base.loss_function)

    def loss_of(batch: Batch) -> Any:
        assert batch.packing is not None and batch.loss_mask is not None
        tokens, positions, mask = batch.tokens, batch.packing.positions, batch.loss_mask
        labels = batch.targets.masked_fill(mask == 0, _IGNORED)
        packed: dict[str, Any] = {"packing": batch.packing}
        if attention != "varlen":  # as transformers' flattening collator gives them, in one row
            tokens, positions, labels = (each.reshape(1, -1) for each in (tokens, positions, labels))
            packed = dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), batch.packing.boundaries)
            packed |= dict.fromkeys(("max_length_q", "max_length_k"), batch.packing.longest)
        answers = {"labels": labels, "shift_labels": labels, "num_items_in_batch": 1 / mask.max()}
        return model(tokens, position_ids=positions, use_cache=False, **answers, **packed).loss

    work = peer_training(spec, device, model, loss_of)

    def step() -> None:
        # peft would cast each adapter's input to fp32, only for autocast to cast it back.
        with disable_input_dtype_casting(model):
            work.call()

    return Work(step, frozen)


def _with_liger(model: Any, variant: str) -> None:
    """Every variant loads it, so that no target is met against a peer that lacked it."""
    apply = importlib.import_module("liger_kernel.transformers")._apply_liger_kernel_to_instance
    if LIGER_LOSS in variant:
        apply(model, rope=False, rms_norm=False, swiglu=False)
    elif LIGER in variant:
        apply(model)


def _varlen(_: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, packing: Packing, scaling: float, **__: Any) -> Any:
    """Our own kernel, which needs no other package. `sdpa` would mask a whole pack, and do all of its work."""
    return packed_attention(*(x.transpose(1, 2).to(v.dtype) for x in (q, k, v)), packing, scale=scaling), None
