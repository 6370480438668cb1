"""Fine-tuning: fused kernels keep each example to itself, and frozen weights can be quantized and sharded."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpu_cases.framework import Figures, Node, expect
from gpu_cases.kernels import all_below, relative_error
from gpu_cases.runs import SMALL, headline, judge_losses

if TYPE_CHECKING:
    from torch import Tensor

_MOST_ERROR = 0.05  # of a weight's gradient in bf16 against fp32's, which on a CPU is about 0.01
_PACKS = "train.seq_len=512 train.micro_batch=2 train.global_batch=4 finetune.example_len=300 finetune.example_spread=1"
_EVEN = "train.routing=balanced"  # or rounding would reroute tokens
_DENSE = "model=tiny model.hidden=256 model.head_dim=128"
_OSS = f"model=tiny_oss model.head_dim=64 model.sliding_window=150 {_EVEN}"
_WINDOW = f"{_OSS} model.attention_sinks=false"
_LORA = f"{_DENSE} finetune.method=lora finetune.targets=[all]"
MODELS = {
    "torch": {
        "dense": _DENSE,
        "lora": _LORA,
        "window": _WINDOW,
        "sinks": _OSS,
        "latent": f"model=tiny_deepseek {_EVEN}",
        "mamba": f"model=tiny_nemotron {_EVEN}",
        "delta_net": f"model=tiny_next model.gdn_key_head_dim=128 model.gdn_value_head_dim=128 {_EVEN}",
    },
    "te": {"dense": _DENSE, "lora": f"{_LORA} train.recompute=full", "window": _WINDOW},
}


class _DrawnOnCpu:
    """A GPU's generator would give other values. B starts above zero, so that A has a gradient."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def fill(self, name: str, rows: "Tensor", first_row: int) -> None:
        self._source.fill(name, drawn := rows.new_empty(rows.shape, device="cpu").float(), first_row)
        rows.copy_(drawn - 6 * name.endswith(".a_log"))  # slow decays, so that a state that leaked would show


def _gradients(node: Node, overrides: list[str], leaking: bool = False) -> dict[str, "Tensor"]:
    """Of one step, by the plain decoder's names. Experts are left out, as Transformer Engine splits them."""
    import dataclasses

    import torch

    from harness.backends import DecoderTrainer, adapter_for
    from harness.backends.stand_ins import install_stand_ins
    from harness.config.compose import compose_spec
    from harness.data.batch import Batch
    from harness.measure.device import open_device
    from harness.models.weights import RandomWeights
    from harness.workloads.inputs import Inputs
    from harness.workloads.rank import make_loader

    torch.compiler.reset()
    spec = compose_spec(overrides, here=True)
    device = open_device(spec.device, 0)
    if node.null_gpu and spec.device == "cuda":
        install_stand_ins(spec)
    trainer = DecoderTrainer(spec, device, _DrawnOnCpu(RandomWeights(spec.model, 0)), adapter_for(spec, device))
    loader = make_loader(spec, Inputs(), 0, device)
    batch = Batch.of(loader.next())
    trainer.step(dataclasses.replace(batch, packing=None) if leaking else batch, lr=0.0)
    names = (name for name, parameter in trainer.model.named_parameters() if parameter.requires_grad)
    found = {
        trainer.adapter.plain_parameter(name)[0]: trainer.optimizer.state[master]["exp_avg"].cpu().clone()
        for name, master in zip(names, trainer.weights.parameters, strict=True)
        if ".experts." not in name
    }
    if spec.device == "cuda":
        # fla lists its chunks on the host, and Transformer Engine counts the experts' rows there.
        waits = spec.model.gdn_layers or spec.model.mamba_layers or (spec.model.experts and spec.backend.name == "te")
        torch.cuda.set_sync_debug_mode("default" if waits else "error")
        with torch.compiler.set_stance("fail_on_recompile"):
            for _ in range(2):
                trainer.step(loader.next(), lr=0.0)
        torch.cuda.set_sync_debug_mode("default")
    return found


def packs(backend: str, name: str) -> Callable[[Node], Figures]:
    """The CPU's packs in fp32 are the oracle, as the tests hold them to their examples run one by one."""

    def check(node: Node) -> Figures:
        job = f"{MODELS[backend][name]} {_PACKS}".split()
        exact = _gradients(node, [*job, "device=cpu"])
        ours = _gradients(node, [*job, *node.target, f"backend={backend}", "precision=bf16"])
        errors = {weight: relative_error(ours[weight], gradient) for weight, gradient in exact.items()}
        node.judge("the gradients", all_below(errors.values(), _MOST_ERROR), f"they are off the CPU's by {errors}")
        leaking = _gradients(node, [*job, "device=cpu"], leaking=True)
        leak_error = max(relative_error(leaking[weight], exact[weight]) for weight in exact)
        expect(leak_error > 2 * _MOST_ERROR, f"this case could not see a leak, which is off by only {leak_error}")
        return {"error": max(errors.values()), "leak_error": leak_error}

    return check


def same_losses(job: str, change: str) -> Callable[[Node], Figures]:
    def check(node: Node) -> Figures:
        plain = ["model=tiny", *SMALL.split(), "train.micro_batch=1", *job.split()]
        result = node.run(*plain, *change.split())
        return headline(node, result) | {"loss_gap": judge_losses(node, node.run(*plain), result, 0.02)}

    return check
