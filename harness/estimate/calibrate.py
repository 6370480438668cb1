"""Refines the shipped constants from runs that the user has measured."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from harness.config.spec import Spec
from harness.estimate.fit import Sample, error, fit, held_out_errors
from harness.estimate.throughput import Calibration, constants_for, why_no_projection
from harness.estimate.work import count_work

MAX_RUNS = 40
_OWN = "own"


class MeasuredRun(NamedTuple):
    id: str
    spec: Spec
    step_time_s: float


def _kind(spec: Spec) -> tuple[object, ...]:
    """Pretraining, SFT and LoRA never calibrate each other."""
    return spec.hardware.name, spec.backend, spec.fine_tunes, spec.uses_lora


def calibrate(spec: Spec, runs: Sequence[MeasuredRun]) -> Calibration | None:
    """From the last of the runs that share the job's kind of GPU, backend and training. None if there is none."""
    samples: dict[str, Sample] = {}
    for run in reversed(runs):
        if _kind(run.spec) != _kind(spec):
            continue
        lacking = {name: value for name, value in vars(spec.hardware).items() if not getattr(run.spec.hardware, name)}
        ran = dataclasses.replace(run.spec, hardware=dataclasses.replace(run.spec.hardware, **lacking))
        if len(samples) < MAX_RUNS and not why_no_projection(ran):
            samples[run.id] = Sample(count_work(ran), run.step_time_s, _OWN, ran.model.name)
    if not samples:
        return None
    prior, found = constants_for(spec), list(samples.values())
    constants = fit(found, prior, [_OWN])[_OWN]
    several = len({sample.fold for sample in found}) > 1
    return Calibration(
        constants=constants,
        backend=spec.backend.name,
        runs=tuple(samples),
        error_before=max(abs(error(sample, prior)) for sample in found),
        error_after=max(abs(error(sample, constants)) for sample in found),
        held_out_error=max(map(abs, held_out_errors(found, prior))) if several else None,
    )
