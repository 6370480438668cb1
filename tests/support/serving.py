"""Inference in the test's own process. Run under torchrun, it prints the tokens of each job that is named."""

import json
import sys

import torch
import torch.distributed as dist

from harness.backends import make_engine
from harness.config.compose import compose_spec
from harness.data.sequences import SyntheticSequences
from harness.measure.device import Device
from harness.metrics.readings import Missing
from harness.models.weights import RandomWeights
from harness.workloads.inference import Serving

SHORT = "infer.input_len=9 infer.output_len=6"
GPT3 = (
    "model=gpt3_175b model.layers=2 model.hidden=128 model.heads=4 model.kv_heads=4 model.head_dim=32 "
    "model.vocab=512 model.ffn=256"
)


class LivelyWeights(RandomWeights):
    """With the usual small weights the next token hardly depends on the context, and a broken cache would pass."""

    def fill(self, name, rows, first_row):
        super().fill(name, rows, first_row)
        if name.endswith("a_log"):
            rows -= 4
        elif name.endswith((".bias", "up_bias", "down_bias")):
            rows += torch.arange(len(rows)).sin() / 10
        elif name.endswith(".sinks"):
            rows += torch.arange(len(rows))
        elif rows.dim() == 2 and "conv" not in name:
            rows *= 6


def engine_for(spec):
    return make_engine(spec, Device(), LivelyWeights(spec.model, spec.seed))


def prompts_for(spec):
    return SyntheticSequences(spec.model.vocab, spec.infer.input_len, spec.seed)


def serve(spec, engine=None):
    """The loop, and each request's timing and tokens."""
    answers = {}

    def keep(index, timing, tokens):
        answers[index] = timing, tokens

    loop = Serving(spec, engine or engine_for(spec), prompts_for(spec), Missing("no GPU"), keep)
    readings, _ = loop.measure()
    timings, tokens = zip(*(answers[index] for index in sorted(answers)), strict=True)
    return loop, readings, list(timings), list(tokens)


def first_states(spec):
    """The last layer's keys after a prefill and a decode step: all that the layers before it computed."""
    engine, rows = engine_for(spec), spec.infer.concurrency
    prompts = torch.arange(rows * spec.infer.input_len).view(rows, -1)
    engine.prefill(prompts, list(range(rows)), [4] * rows)
    engine._tokens.fill_(7)  # whatever the precision made of the first token
    engine.decode(rows)
    return engine, engine.caches[-1].keys.float()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    served = [serve(compose_spec(overrides.split(), here=True))[-1] for overrides in sys.argv[1:]]
    if dist.get_rank() == 0:
        print(json.dumps(served))
    dist.destroy_process_group()
