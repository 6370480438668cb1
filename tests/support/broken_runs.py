"""A rank's real work on weights that were spoilt. Run under torchrun, the last rank's loss kernel gives 0."""

import json
import os
import sys
import time
from types import SimpleNamespace
from unittest.mock import patch

import torch

from harness.config.compose import compose_spec
from harness.launch.ranks import Ending
from harness.models import decoder
from harness.models.weights import RandomWeights
from harness.results.record import Result
from harness.session.job import new_outcome
from harness.workloads import inference_rank, rank
from harness.workloads.events import decode
from harness.workloads.inputs import Inputs


class ScaledWeights(RandomWeights):
    def __init__(self, spec, prefix, factor):
        super().__init__(spec.model, spec.seed)
        self._prefix, self._factor = prefix, factor

    def fill(self, name, rows, first_row):
        super().fill(name, rows, first_row)
        if name.startswith(self._prefix):
            rows *= self._factor


def outcome_of(spec, prefix="", factor=1.0):
    """With the weights whose names start so multiplied by the factor."""
    outcome = new_outcome(spec)

    def send(kind, **fields):
        outcome.take(decode(json.loads(json.dumps({"kind": kind} | fields))))

    module, work = (inference_rank, inference_rank.run_inference_rank) if spec.serves else (rank, rank.run_rank)
    with (
        patch.dict(os.environ, {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"} | dict(os.environ)),
        patch.object(module, "starting_weights", lambda *_: ScaledWeights(spec, prefix, factor)),
        patch("signal.signal"),
    ):
        work(spec, Inputs(), rank.Group(print), SimpleNamespace(send=send), time.perf_counter())
    return outcome


def result_of(outcome):
    outcome.complete(result := Result.begin(outcome.spec.to_dict()), Ending())
    return result


if __name__ == "__main__":
    if int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1:
        sound = decoder.chunked_cross_entropy
        decoder.chunked_cross_entropy = lambda *operands: sound(*operands) * torch.zeros(())
    done = outcome_of(compose_spec(sys.argv[1:], here=True))
    if os.environ["RANK"] == "0":
        print(json.dumps(result_of(done).to_dict()))
