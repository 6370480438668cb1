"""Cases that look inside a step. Each imports torch itself, in its own process."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from gpu_cases.framework import Figures, Node, expect

if TYPE_CHECKING:
    from torch import Tensor

_PRECISIONS = ("fp8cs", "fp8ds", "fp8row", "fp8block", "fp8mx", "nvfp4")
_WIDE = ("model.hidden=512", "model.head_dim=128")


def relative_error(value: "Tensor", reference: "Tensor") -> float:
    return ((value.float() - reference.float()).norm() / reference.float().norm()).item()


def all_below(errors: Iterable[float], limit: float) -> bool:
    """`max` would pass over a NaN that is not the first."""
    return all(error < limit for error in errors)


def errors_with_gradients(
    kernel: Callable[..., "Tensor"], exact: Callable[..., "Tensor"], operands: Sequence["Tensor"], names: Sequence[str]
) -> Figures:
    """Of a kernel's output and then of each operand's gradient, against `exact` on the CPU in fp32."""
    import torch

    outcomes = []
    for function, given in ((kernel, operands), (exact, [x.cpu().float() for x in operands])):
        leaves = [x.detach().requires_grad_() for x in given]
        output = function(*leaves)
        cotangent = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
        outcomes.append([x.cpu() for x in (output.detach(), *torch.autograd.grad(output, leaves, cotangent))])
    return {name: relative_error(ours, theirs) for name, ours, theirs in zip(names, *outcomes, strict=True)}


def build_trainer(node: Node, *overrides: str) -> tuple[Any, "Tensor"]:
    """A trainer on this node, and a batch for it."""
    import torch

    from harness.backends import make_trainer
    from harness.backends.stand_ins import install_stand_ins
    from harness.config.compose import compose_spec
    from harness.measure.device import open_device
    from harness.models.weights import RandomWeights

    spec = compose_spec([*node.target, *overrides], here=True)
    device = open_device(spec.device, 0)
    if node.null_gpu:
        install_stand_ins(spec)
    torch.manual_seed(0)
    shape = (spec.micro_batches, spec.train.micro_batch, spec.train.seq_len + 1)
    batch = torch.randint(spec.model.vocab, shape).to(device.torch)
    return make_trainer(spec, device, RandomWeights(spec.model, spec.seed)), batch


def oracle(node: Node) -> Figures:
    import torch
    import transformers

    from harness.backends import make_trainer
    from harness.config.compose import compose_spec
    from harness.measure.device import open_device
    from harness.models.hf_weights import CheckpointWeights

    shape = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    shape |= {"head_dim": 64, "vocab_size": 512, "intermediate_size": 512}
    experts = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    figures = {}
    for family, settings in {"llama": shape, "qwen3_moe": shape | experts}.items():
        torch.manual_seed(0)
        peer = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **settings))
        tokens = torch.randint(512, (4, 129))
        logits = peer(tokens[:, :-1]).logits  # on the CPU, so that no GPU kernel judges itself
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        norm = torch.nn.utils.get_total_norm([p.grad for p in peer.parameters() if p.grad is not None])
        with _saved(peer) as folder:
            for precision, tolerance in {"fp32": 1e-4, "bf16": 2e-2}.items():
                job = ["model=hf", f"model.source={folder}", f"precision={precision}", "train.compile=false"]
                spec = compose_spec([*node.target, *job, *["model.aux_loss_coeff=0"] * (family != "llama")], here=True)
                device = open_device(spec.device, 0)
                trainer = make_trainer(spec, device, CheckpointWeights(spec.model, [folder / "model.safetensors"]))
                ours = trainer.step(tokens[None].to(device.torch), lr=0.0)
                errors = [relative_error(a.cpu(), b.detach()) for a, b in zip(ours, (loss, norm), strict=True)]
                otherwise = f"{family} in {precision}: loss and gradient norm are off by {errors}"
                node.judge("the loss and the gradient norm", all_below(errors, tolerance), otherwise)
                figures[f"{family}_{precision}"] = max(errors)
    return figures


@contextlib.contextmanager
def _saved(model: Any) -> Any:
    import tempfile
    from pathlib import Path

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        yield Path(folder)


def products(node: Node) -> Figures:
    """Both sides quantize alike, so any gap beyond rounding is a wrong layout or scale in the kernel call."""
    from harness.config.errors import InputError

    figures: Figures = {}
    for precision in (*_PRECISIONS, "nvfp4_grouped") if node.gpu else _PRECISIONS[:2]:
        name, _, grouped = precision.partition("_")
        job = ["model=tiny_moe", *_WIDE, f"precision={name}", "train.compile=false"]
        try:
            real = _layer_outputs(build_trainer(node, *job, *["precision.grouped_nvfp4=true"] * bool(grouped))[0])
        except InputError as error:
            figures[precision] = f"not run: {error}"
            continue
        emulated = _layer_outputs(build_trainer(node, *job, "precision.emulate=true")[0])
        figures[precision] = {name: relative_error(real[name], emulated[name]) for name in real}
    wrong = {k: v for k, v in figures.items() if isinstance(v, dict) and not all(e < 0.01 for e in v.values())}
    node.judge("the products' values", not wrong, f"real and emulated products differ: {wrong}")
    return figures


def _layer_outputs(trainer: Any) -> dict[str, "Tensor"]:
    import torch

    from harness.models.moe import place

    block, device = trainer.model.blocks[0], trainer.device.torch
    outputs: dict[str, Tensor] = {}
    experts = block.feed_forward.experts
    torch.manual_seed(0)
    _, pick_of_row, ends, _ = place(torch.randint(6, (640, 2), device=device), experts.count, 128)  # two stay empty
    for name, layer, extra in (("dense", block.attention.qkv, ()), ("experts", experts.up, (ends,))):
        used = (pick_of_row >= 0)[:, None]
        x = (torch.randn(len(used), 512, device=device) * used).bfloat16().requires_grad_()
        y = layer(x, *extra)
        gradients = torch.autograd.grad(y, (x, layer.weight), torch.randn_like(y) * used)
        outputs |= {f"{name}_forward": y.detach(), f"{name}_dgrad": gradients[0], f"{name}_wgrad": gradients[1]}
    return outputs


def compiled_gradients(node: Node) -> Figures:
    """Weight by weight, since a gradient that the compiler loses barely moves a loss."""
    figures: Figures = {}
    precisions = ("bf16", "fp8cs") if node.gpu and node.capability >= 8.9 else ("bf16",)
    jobs = {precision: f"model=tiny_moe precision={precision} train.recompute=full" for precision in precisions}
    if node.gpu:  # RoPE's kernel, and the graph without recomputation
        jobs |= {f"dense_{precision}": f"model=tiny precision={precision}" for precision in precisions}
    for precision, overrides in jobs.items():
        job = overrides.split()
        compiled, eager = (mean_gradients(node, *job, f"train.compile={on}") for on in ("true", "false"))
        errors = {name: relative_error(compiled[name], eager[name]) for name in eager}
        wrong = {name: error for name, error in errors.items() if not error < 0.3}  # rounding reroutes some tokens
        node.judge("the gradients", not wrong, f"in {precision}, compiled and eager gradients differ: {wrong}")
        figures[precision] = max(errors.values())
    return figures


def mean_gradients(node: Node, *overrides: str) -> dict[str, "Tensor"]:
    import torch

    torch.compiler.reset()  # or a case's many jobs would count as recompiles of one, and pass torch's limit of 8
    trainer, batch = build_trainer(node, *overrides)
    trainer.step(batch, lr=0.0)
    masters = zip(dict(trainer.model.named_parameters()), trainer.weights.parameters, strict=True)
    return {name: trainer.optimizer.state[master]["exp_avg"] for name, master in masters}


def no_host_sync(node: Node) -> Figures:
    import torch

    from harness.config.support import loops_over_experts
    from harness.measure.trace import count_operators

    checked = []
    precisions = ("bf16", "fp8cs") if node.capability >= 8.9 else ("bf16",)
    for model, precision in ((model, precision) for model in ("tiny", "tiny_moe") for precision in precisions):
        trainer, batch = build_trainer(node, f"model={model}", f"precision={precision}", *_WIDE)
        if loops_over_experts(trainer.spec):
            continue
        trainer.step(batch, lr=1e-4)
        if node.gpu:
            torch.cuda.set_sync_debug_mode("error")
            trainer.step(batch, lr=1e-4)
            torch.cuda.set_sync_debug_mode("default")
        else:
            operators = count_operators(lambda: trainer.step(batch, lr=1e-4))  # noqa: B023
            reads = {"aten::nonzero", "aten::bincount", "aten::masked_select", "aten::_unique2"} & set(operators)
            expect(not reads, f"{model} calls {reads}, which would wait for a GPU")
        checked.append(f"{model} {precision}")
    return {"checked": checked}
