"""What a compiled block keeps for its backward pass under `train.recompute=full`."""

import pytest
import torch

from tests.support.specs import spec
from tests.support.training import QUICK, gradient_errors, trainer_and_loader


@pytest.fixture(autouse=True)
def compiled_without_code_generation(monkeypatch):
    """The partitioner decides what is kept, and it runs before Inductor."""
    real_compile = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, **_: real_compile(function, backend="aot_eager", fullgraph=True)
    )
    torch.compiler.reset()
    yield
    torch.compiler.reset()


@pytest.mark.parametrize("job", ["model=tiny precision=fp8cs", "model=tiny_moe workload=finetune"])
def test_it_keeps_no_activation_but_its_input_and_gives_the_eager_gradients(job):
    job = f"{job} {QUICK} train.micro_batch=3 train.global_batch=3 train.recompute=full"
    compiled = spec(f"{job} train.compile=true")
    trainer, loader = trainer_and_loader(compiled)
    block, kept, inputs = trainer.model.blocks[0], [], []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x)
    block.register_forward_pre_hook(lambda _, given: inputs.append(given[0]) or hooks.__enter__())
    block.register_forward_hook(lambda *_: hooks.__exit__())
    trainer.step(loader.next(), lr=0.0)
    activations = [x for x in kept if x.numel() >= inputs[0].numel()]
    weights = {weight.data_ptr() for weight in block.parameters()}
    assert {x.data_ptr() for x in activations} - weights == {inputs[0].data_ptr()}
    assert max(gradient_errors(compiled, spec(job)).values()) < (0.1 if "fp8" in job else 1e-4)
