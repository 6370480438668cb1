"""Run under torchrun: trains each job on every rank, and prints what it gave. One launch serves many cases."""

import json
import sys

import torch
import torch.distributed as dist

from harness.config.compose import compose_spec
from tests.support.training import train

torch.compile = lambda function, **_: function  # what `train.compile` changes between ranks is the update
dist.init_process_group("gloo")
curves = {}
for overrides in sys.argv[1:]:
    curve = train(compose_spec(overrides.split(), here=True), rank=dist.get_rank())
    dist.all_reduce(curve)
    curves[overrides] = (curve / dist.get_world_size()).tolist()
if dist.get_rank() == 0:
    print(json.dumps(curves))
dist.destroy_process_group()
