"""Each setting that tunes a step or a decode step, against the plain path."""

from collections.abc import Callable

from peers.rows import COUNTED_ROWS, PLAIN_STEP

from gpu_cases.framework import Figures, Node
from gpu_cases.kernels import mean_gradients, relative_error

_MOST_ERROR = 0.02  # the two differ by roundings to bf16, and the backward pass of attention is not repeatable
SPEED_ROWS = ("llama_8b_fp8", "qwen3_moe")
DECODE = "model=llama31_8b model.layers=8 infer.input_len=64 infer.output_len=256 infer.concurrency=1"


def gradients(backend: str) -> Callable[[Node], Figures]:
    def check(node: Node) -> Figures:
        dense, moe = "model=tiny model.tied_embeddings=true", "model=tiny_moe train.routing=balanced"
        jobs = [f"{dense} precision=bf16", f"{moe} precision=bf16 train.recompute=full"]
        jobs += [f"{job} precision={name}" for job, name in ((dense, "fp8cs"), (moe, "fp8cs"), (dense, "fp8ds"))]
        jobs += [f"{moe} precision={'fp8mx' if node.capability >= 10 else 'fp8block'}"]
        figures: Figures = {}
        for job in jobs if node.gpu and node.capability >= 9 else jobs[:2]:
            whole = f"{job} backend={backend} model.head_dim=64 train.micro_batch=2"
            fused, plain = (mean_gradients(node, *f"{whole} {way}".split()) for way in ("", PLAIN_STEP))
            errors = {name: relative_error(fused[name], plain[name]) for name in plain}
            wrong = {name: error for name, error in errors.items() if not error < _MOST_ERROR}
            node.judge("the gradients", not wrong, f"{job}: fused and plain gradients differ: {wrong}")
            figures[job] = max(errors.values())
        return figures

    return check


def speed_jobs(row: str) -> list[str]:
    return [f"{COUNTED_ROWS[row].overrides} {way}" for way in ("", PLAIN_STEP)]


def step_speed(node: Node) -> Figures:
    figures: Figures = {}
    for row in SPEED_ROWS:
        fused, plain = (node.run(*job.split(), "train.steps=8", "train.warmup=3")["metrics"] for job in speed_jobs(row))
        figures[row] = {"tokens_per_s": fused["tokens_per_s"], "plain_tokens_per_s": plain["tokens_per_s"]}
        node.judge("the speeds", fused["tokens_per_s"] >= plain["tokens_per_s"], f"the plain step is faster: {figures}")
    return figures


def decode(node: Node) -> Figures:
    """The setting is off until this has shown a gain, so only its values are judged."""
    import torch

    from harness.backends import make_engine
    from harness.config.compose import compose_spec
    from harness.measure.device import open_device
    from harness.models.weights import RandomWeights

    figures, logits, device = {}, [], open_device("cuda", 0)
    for name, tuned in (("tuned", "true"), ("plain", "false")):
        job = [*DECODE.split(), f"infer.tune_kernels={tuned}"]
        figures[name] = {"output_tokens_per_s": node.run(*job)["metrics"]["output_tokens_per_s"]}
        spec = compose_spec([*node.target, *job], here=True)
        engine = make_engine(spec, device, RandomWeights(spec.model, spec.seed))
        engine.decode(1)  # its capture takes steps of its own
        engine.prefill(torch.arange(spec.infer.input_len)[None], [0], [spec.infer.output_len])
        logits.append(engine.decode_logits(1).clone())
    error = relative_error(*logits)
    node.judge("the logits", error < 0.05, f"tuned kernels give logits that are {error:.1e} off")
    return figures | {"error": error}
