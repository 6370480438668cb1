"""Fits the step model's constants to known step times: least squares on logarithms, drawn towards a prior.

A constant is its prior, times a factor that all groups share, times its group's own. A group with few samples thus
borrows from the others, and a constant that no sample bears on stays where it was. A group named
`generation/system` has its generation's constants, times one factor of its own.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from harness.estimate.step_time import Constants, step_time_s
from harness.estimate.work import Work

_NOISE = 0.04  # of a step time; this and the next are standard deviations of logarithms
_SHARED, _OWN, _GROUP, _SYSTEM = 0.25, 0.12, 0.12, 0.06
_LOOSER = {"kernels_per_ms": 2.0}  # hosts differ more than GPUs do
_ITERATIONS, _NUDGE = 8, 1e-4
_ALL = "*"

_Offsets = dict[tuple[str, str], float]  # by group and constant, either of which may be _ALL


class Sample(NamedTuple):
    work: Work
    step_s: float
    group: str  # samples that share constants
    fold: str  # samples that are left out together


def error(sample: Sample, constants: Constants) -> float:
    """The projected rate over the true one, less 1."""
    return sample.step_s / step_time_s(sample.work, constants) - 1


def fit(
    samples: Sequence[Sample], prior: Constants, groups: Sequence[str], noise: float = _NOISE
) -> dict[str, dict[str, float]]:
    offsets: _Offsets = {key: 0.0 for group in groups for name in prior for key in _factors(group, name)}
    for _ in range(_ITERATIONS):
        moves = _gauss_newton(samples, prior, offsets, noise)
        longest = max(map(abs, moves))
        offsets = {
            key: old + move / max(2 * longest, 1) for (key, old), move in zip(offsets.items(), moves, strict=True)
        }
        if longest < 2e-3:
            break
    return {group: _constants(prior, offsets, group) for group in groups}


def held_out_errors(samples: Sequence[Sample], prior: Constants, noise: float = _NOISE) -> list[float]:
    """Each sample's error under a fit that has seen nothing of its fold."""
    groups = sorted({sample.group for sample in samples})
    folds = {sample.fold for sample in samples}
    fits = {fold: fit([sample for sample in samples if sample.fold != fold], prior, groups, noise) for fold in folds}
    return [error(sample, fits[sample.fold][sample.group]) for sample in samples]


def _factors(group: str, name: str) -> list[tuple[str, str]]:
    """The offsets that bear on a group's constant."""
    generation = group.partition("/")[0]
    return [(_ALL, name), (generation, name), (generation, _ALL), *[(group, _ALL)] * (group != generation)]


def _constants(prior: Constants, offsets: _Offsets, group: str) -> dict[str, float]:
    found = {
        name: value * math.exp(sum(offsets[key] for key in _factors(group, name))) for name, value in prior.items()
    }
    return {name: value if name == "kernels_per_ms" else min(value, 1.0) for name, value in found.items()}


def _gauss_newton(samples: Sequence[Sample], prior: Constants, offsets: _Offsets, noise: float) -> list[float]:
    """Gives one step's move of each offset, from the normal equations with the prior as a ridge."""
    import numpy as np  # It is slow to load, and a plan fits nothing unless it is calibrated.

    index = {key: place for place, key in enumerate(offsets)}
    ridge = np.array([(noise / _spread(group, name)) ** 2 for group, name in offsets])
    jacobian, residuals = np.zeros((len(samples), len(index))), np.zeros(len(samples))
    by_group = {group: _constants(prior, offsets, group) for group in {sample.group for sample in samples}}
    for row, sample in enumerate(samples):
        constants = by_group[sample.group]
        time_s = step_time_s(sample.work, constants)
        residuals[row] = math.log(sample.step_s / time_s)
        for name, value in constants.items():
            nudged = step_time_s(sample.work, constants | {name: value * math.exp(_NUDGE)})
            for key in _factors(sample.group, name):
                jacobian[row, index[key]] += math.log(nudged / time_s) / _NUDGE
    pull = jacobian.T @ residuals - ridge * list(offsets.values())
    return np.linalg.solve(jacobian.T @ jacobian + np.diag(ridge), pull).tolist()


def _spread(group: str, name: str) -> float:
    if "/" in group:
        return _SYSTEM
    return (_SHARED if group == _ALL else _GROUP if name == _ALL else _OWN) * _LOOSER.get(name, 1)
