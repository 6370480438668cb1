"""In-process inference."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpu_cases.framework import Figures, Node, expect
from gpu_cases.kernels import all_below, relative_error

MAX_ATTENTION_ERROR = 0.02  # of bf16 against fp32
_RAGGED = "infer.input_len=70 infer.output_len=24 infer.output_spread=0.5 infer.concurrency=2 infer.requests=5"
LLAMA, LOADS = "model=llama31_8b infer.input_len=512 infer.output_len=500", (1, 50)
SERVED_PROXIES = ("llama31_8b", "qwen3_30b_a3b")
# Balanced routing makes the choice of experts independent of rounding.
_GRAPHED_MODELS = ("model=tiny_next train.routing=balanced", "model=tiny")
_GRAPHED = f"precision=bf16 {_RAGGED}"
MAX_CHUNKED_ERROR = {"fp32": 1e-3, "bf16": 0.03}  # of the logits
_CHUNKED_MODELS = {  # every token takes every expert, so that rounding cannot change its route
    "tiny": "",
    "tiny_oss": "model.experts=2 model.top_k=2",
    "tiny_deepseek": "model.top_k=8 model.router_group_top_k=2",
    "tiny_next": "model.experts=2 model.top_k=2",
}
_SHOWN = (
    "output_tokens_per_s",
    "ttft_ms",
    "tpot_ms",
    "memory_bandwidth_share",
    "energy_per_token_j",
    "quantized_gemms",
)


def decode(node: Node) -> Figures:
    with ThreadPoolExecutor(node.cores) as pool:  # these runs are mostly compiling
        pairs = {
            model: [
                pool.submit(node.run, *f"{model} {_GRAPHED} {way}".split()) for way in ("", "infer.cuda_graph=false")
            ]
            for model in (_GRAPHED_MODELS if node.gpu else ())
        }
    for model, pair in pairs.items():
        graphed, called = (run.result() for run in pair)
        expect(graphed["config"]["infer"]["cuda_graph"], "the decode step was not captured")
        node.judge("the tokens", _tokens(graphed) == _tokens(called), f"a CUDA graph changes the tokens of {model}")
    errors = {f"{dim}_{cache}": _attention_error(node, dim, cache) for dim in (64, 256) for cache in ("bf16", "fp8")}
    node.judge(
        "attention's values", all_below(errors.values(), MAX_ATTENTION_ERROR), f"decode attention is off by {errors}"
    )
    return errors


def chunked_prefill(node: Node) -> Figures:
    errors: Figures = {}
    for precision, most in MAX_CHUNKED_ERROR.items():
        found = {f"{model}_{precision}": _chunked_error(node, model, precision) for model in _CHUNKED_MODELS}
        node.judge("the logits", all_below(found.values(), most), f"chunked prefill is off by {found}")
        errors |= found
    job = f"model=tiny precision=fp32 {_RAGGED}".split()
    whole, chunked = node.run(*job), node.run(*job, "infer.prefill_chunk=32")
    node.judge("the tokens", _tokens(whole) == _tokens(chunked), "chunks make other tokens than whole prompts")
    return errors | _figures(chunked)


def llama(node: Node) -> Figures:
    job = node.sized(LLAMA, "model=tiny infer.input_len=16 infer.output_len=8")
    loads = LOADS if node.gpu else (2,)
    return {f"concurrency_{load}": _figures(node.run(*job, f"infer.concurrency={load}")) for load in loads}


def tensor_parallel(node: Node) -> Figures:
    job = f"model=tiny precision=fp32 {_RAGGED}".split()
    one, two = node.run(*job), node.run(*job, "gpus=2")
    node.judge("the tokens", _tokens(one) == _tokens(two), "two ranks make other tokens than one")
    return _figures(two)


def served_proxy(model: str, backend: str, precision: str) -> str:
    return f"model={model} backend={backend} precision={precision} model.layers=4 usecase=chat infer.concurrency=8"


def precision_case(backend: str, precision: str) -> Callable[[Node], Figures]:
    def check(node: Node) -> Figures:
        return {model: _figures(node.run(*served_proxy(model, backend, precision).split())) for model in SERVED_PROXIES}

    return check


def _attention_error(node: Node, dim: int, cache: str) -> float:
    import torch

    from harness.backends.serving.caches import attend_on_cpu, decode_attention

    torch.manual_seed(0)
    positions, dtype = torch.tensor([0, 63, 64, 699]), torch.float8_e4m3fn if cache == "fp8" else torch.bfloat16
    shapes = [(4, 2, dim)] * 2 + [(4, 2, 700, dim)] * 2
    operands = [torch.randn(4, 8, dim).bfloat16(), *(torch.randn(shape).to(dtype) for shape in shapes)]
    ours = [x.to("cuda" if node.gpu else "cpu", copy=True) for x in (*operands, positions)]
    exact = [*(x.float() for x in operands), positions]
    error = relative_error(decode_attention(*ours).cpu(), attend_on_cpu(*exact))
    appended = all(torch.equal(ours[n].cpu().float(), exact[n]) for n in (3, 4))
    node.judge("the cache's values", appended, "the new token was not appended")
    return error


def _chunked_error(node: Node, model: str, precision: str) -> float:
    """Of the logits after a prompt of three chunks, the last one padded, with a decode step after each."""
    import torch

    from harness.backends import make_engine
    from harness.backends.serving.packing import Piece
    from harness.config.compose import compose_spec
    from harness.measure.device import open_device
    from harness.models.weights import RandomWeights

    sizes = "infer.input_len=300 train.compile=false infer.cuda_graph=false"
    job = f"model={model} {_CHUNKED_MODELS[model]} precision={precision} {sizes}"
    device, prompt = open_device("cuda" if node.gpu else "cpu", 0), torch.arange(300)
    specs = (compose_spec([*job.split(), f"infer.prefill_chunk={chunk}"], here=True) for chunk in (0, 128))
    whole, chunked = (make_engine(spec, device, RandomWeights(spec.model, spec.seed)) for spec in specs)
    for start in range(0, 300, 128):
        chunked.decode(1)
        piece = Piece(0, 0, start, prompt[start : start + 128].numpy(), output_len=int(start + 128 >= 300))
        logits = chunked.prefill_pieces([piece], 128)[1]
    return relative_error(logits.cpu(), whole.prefill_logits(prompt[None], [0], [1]).float().cpu())


def _tokens(result: dict[str, Any]) -> str:
    return result["method"]["output_sha256"]


def _figures(result: dict[str, Any]) -> Figures:
    expect(not {"recompiled", "above_peak"} & set(result["flags"]), f"the audit found {result['findings']}")
    return {name: result["metrics"][name] for name in _SHOWN} | {"flags": result["flags"]}
