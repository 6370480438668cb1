"""Latent attention on the torch backend: a training proxy, and the decode kernel at DeepSeek-V3's widths."""

from gpu_cases.framework import Figures, Node
from gpu_cases.inference import MAX_ATTENTION_ERROR
from gpu_cases.kernels import all_below, relative_error
from gpu_cases.runs import headline

_PROXY = "model=deepseek_v2_lite model.layers=4 train.micro_batch=1 train.global_batch=2"
_SMALL = "model=tiny_deepseek train.seq_len=16 train.global_batch=4 train.steps=4"
_SERVED = "model=tiny_deepseek precision=bf16 train.routing=balanced train.compile=false infer.output_len=24"


def check(node: Node) -> Figures:
    result = node.run(*node.sized(_PROXY, _SMALL))
    if node.gpu:
        runs = [node.run(*_SERVED.split(), f"infer.cuda_graph={graph}") for graph in ("true", "false")]
        tokens = {run["method"]["output_sha256"] for run in runs}
        node.judge("the tokens", len(tokens) == 1, "a CUDA graph changes the tokens of latent attention")
    errors = {cache: _decode_error(node, cache) for cache in ("bfloat16", "float8_e4m3fn")}
    node.judge("attention's values", all_below(errors.values(), MAX_ATTENTION_ERROR), f"decoding is off by {errors}")
    kernel = {name: result["method"][name] for name in ("attention_kernel", "attention_heads_padded")}
    return errors | headline(node, result) | kernel


def _decode_error(node: Node, cache: str) -> float:
    import torch

    from harness.backends.serving.latent_decode import attend_on_cpu, latent_attention

    torch.manual_seed(0)
    positions, q = torch.tensor([0, 63, 64, 699]), torch.randn(4, 128, 576).bfloat16()
    new, latents = (torch.randn(4, length, 576).to(getattr(torch, cache)) for length in (1, 700))
    ours = [x.to("cuda" if node.gpu else "cpu", copy=True) for x in (q, new, latents, positions)]
    exact = attend_on_cpu(q.float(), new.float(), latents.float(), positions, 512, 0.1)
    return relative_error(latent_attention(*ours, 512, 0.1).cpu(), exact)
