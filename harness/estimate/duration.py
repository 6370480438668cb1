"""How long a benchmark job itself is expected to hold its GPUs."""

from harness.config.spec import Spec
from harness.config.suite import START_MIN
from harness.config.workloads import FINETUNE, PRETRAIN
from harness.estimate.throughput import project
from harness.metrics.readings import Missing


def expected_minutes(spec: Spec, startup_min: float = START_MIN, step_time_s: float | None = None) -> float | Missing:
    """The assumed start-up, and every step at `step_time_s`, or else at the projected rate."""
    if spec.workload.name not in (PRETRAIN.name, FINETUNE.name):
        return Missing(f"the length of a {spec.workload.name} job is not projected")
    if step_time_s is None:
        if isinstance(projection := project(spec), Missing):
            return projection
        step_time_s = projection.step_time_s
    return startup_min + (spec.train.steps + spec.profile.steps) * step_time_s / 60
