"""How long a submitted job is given, when `cluster.time_limit_min` does not say."""

import math

from harness.config.cluster import Cluster
from harness.config.spec import Spec
from harness.config.workloads import settings_of
from harness.estimate.expected_packs import at_its_slowest
from harness.estimate.throughput import project
from harness.launch.nsys import uses_nsys
from harness.metrics.load_search import MAX_POINTS
from harness.metrics.readings import Missing

LEAST_MIN = 30
_START_MIN = 20  # to pull an image, build the model and compile
_NSYS_MIN = 10  # to gather a capture and write its report
_ROUNDING_MIN = 5
_POINT_S = 600  # of a job with a server, whose speed nothing projects
_MARGIN, _MARGIN_WITHOUT_BAND = 1.5, 3.0  # a cluster that is slow must still finish, to be shown as slow


def time_limit_min(spec: Spec, cluster: Cluster) -> int:
    if cluster.time_limit_min is not None:
        return cluster.time_limit_min
    return _running_min(spec) + (_NSYS_MIN if uses_nsys(spec) else 0)


def _running_min(spec: Spec) -> int:
    if spec.infer.serve:
        point_s = spec.infer.duration_s or _POINT_S
        points = MAX_POINTS if spec.infer.search else 1
        return _START_MIN + math.ceil((spec.infer.serve_timeout_s + points * point_s) / 60)
    trains = settings_of(spec.to_dict()).has_model and not spec.serves
    if not trains or isinstance(projection := project(at_its_slowest(spec)), Missing):
        return LEAST_MIN
    steps = spec.train.steps + spec.profile.steps + 1  # the audit takes one
    margin = _MARGIN_WITHOUT_BAND if projection.band is None else max(_MARGIN, 1 / (1 - projection.band))
    starts = 1 + (min(len(spec.faults), spec.recovery.max_restarts) if spec.recovers else 0)
    minutes = starts * _START_MIN + margin * steps * projection.step_time_s / 60
    return max(LEAST_MIN, math.ceil(minutes / _ROUNDING_MIN) * _ROUNDING_MIN)
