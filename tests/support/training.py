"""Training in the test's own process."""

import torch

from harness.backends import make_trainer
from harness.measure.device import Device
from harness.models.weights import RandomWeights
from harness.workloads.inputs import Inputs
from harness.workloads.pretrain import learning_rate
from harness.workloads.rank import make_loader

QUICK = "train.seq_len=32"
PLAIN_STEP = "train.fused_wgrad=false train.quantize_once=false"


def trainer_and_loader(spec, rank=0):
    torch.manual_seed(spec.seed + rank)
    device = Device()
    trainer = make_trainer(spec, device, RandomWeights(spec.model, spec.seed))
    return trainer, make_loader(spec, Inputs(), trainer.data_rank, device)


def train(spec, steps=4, rank=0):
    """[step, (loss, gradient norm)]."""
    trainer, loader = trainer_and_loader(spec, rank)
    taken = (trainer.step(loader.next(), learning_rate(spec.train, step + 1)) for step in range(steps))
    return torch.stack([torch.stack(values) for values in taken])


def trained_names(trainer):
    return [name for name, parameter in trainer.model.named_parameters() if parameter.requires_grad]


def gradient_errors(job, reference):
    """By weight, of the first step's gradient, which Adam's first moment holds."""
    found = []
    for each in (job, reference):
        trainer, loader = trainer_and_loader(each)
        trainer.step(loader.next(), lr=0.0)
        masters = zip(trained_names(trainer), trainer.weights.parameters, strict=True)
        found.append({name: trainer.optimizer.state[master]["exp_avg"] for name, master in masters})
    return {name: ((found[0][name] - exact).norm() / exact.norm()).item() for name, exact in found[1].items()}
