"""The same model in torchtitan 0.2.2, compiled and converted to float8 as its trainer does on one GPU."""

from typing import Any

import torch
from torchtitan.components.loss import cross_entropy_loss
from torchtitan.config.job_config import Compile
from torchtitan.models import llama3, qwen3
from torchtitan.models.llama3.infra.parallelize import apply_compile as compile_dense
from torchtitan.models.llama4.infra.parallelize import apply_compile as compile_experts
from torchtitan.models.moe import MoEArgs

from harness.config.spec import Spec
from harness.measure.device import Device
from peers.sides import Work, peer_training


def training(spec: Spec, device: Device, variant: str) -> Work:
    with device.torch:
        model = _model(spec)
    with torch.no_grad():
        model.init_weights(buffer_device=device.torch)
    if spec.model.tied_embeddings:
        model.tok_embeddings.weight = model.output.weight  # the embedding's own values would saturate the softmax
    if spec.precision.quantized:
        from torchao.float8 import _auto_filter_for_recipe, convert_to_float8_training

        wide_only = _auto_filter_for_recipe("tensorwise", filter_fqns=["output"])
        converts = wide_only if "auto_filter" in variant else lambda _, name: name != "output"
        convert_to_float8_training(model, module_filter_fn=converts)
    loss: Any = cross_entropy_loss
    if "compiled" in variant:
        loss = torch.compile(loss)
        if spec.model.experts:
            compile_experts(model, Compile(enable=True), ep_enabled=False)
        else:
            compile_dense(model, Compile(enable=True))
    return peer_training(spec, device, model, lambda inputs, targets: loss(model(inputs), targets) / targets.numel())


def _model(spec: Spec) -> Any:
    model = spec.model
    shape = {"dim": model.hidden, "n_layers": model.layers, "n_heads": model.heads, "n_kv_heads": model.kv_heads}
    shape |= {"vocab_size": model.vocab, "max_seq_len": spec.train.seq_len}
    if not model.experts:  # it derives the MLP's width, and rounds that up to a multiple
        return llama3.Transformer(llama3.TransformerModelArgs(**shape, ffn_dim_multiplier=0.1, multiple_of=model.ffn))
    routing = {"score_func": "softmax", "route_norm": model.norm_topk_prob, "score_before_experts": False}
    experts = MoEArgs(model.experts, 0, top_k=model.top_k, use_grouped_mm=spec.device == "cuda", **routing)
    mixture = {"moe_enabled": True, "moe_inter_dim": model.expert_ffn, "moe_args": experts}
    return qwen3.Qwen3Model(qwen3.Qwen3ModelArgs(**shape, head_dim=model.head_dim, **mixture))
