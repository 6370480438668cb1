"""A likely cause of a slow run."""

from dataclasses import dataclass
from typing import Literal

TITLES = {
    "slow_rank": "a slow rank",
    "throttling": "throttling",
    "power_limit": "a low power limit",
    "data_wait": "waiting for data",
    "pipeline_bubble": "the pipeline bubble",
    "exposed_communication": "exposed communication",
    "host_wait": "the GPU waits for the host",
    "copies": "exposed copies",
    "fallback_kernel": "a slow fallback kernel",
    "settings": "settings that are not the reference's",
    "libraries": "libraries that are not the reference's",
    "shared_gpu": "another process on the GPU",
    "mixed_gpus": "GPUs of several kinds",
    "cold_steps": "cold steps in the measured window",
    "buffer_overflow": "steps that ran twice",
    "slow_fabric": "a slow fabric",
    "overload": "more requests than it can serve",
    "slow_client": "a busy client",
}
# `at most` is the time of all that the cause touches. `computed` follows from the settings, and `projected` is plan's.
CostBasis = Literal["measured", "at most", "computed", "projected"]


@dataclass(frozen=True)
class Cause:
    name: str  # a key of TITLES
    evidence: str
    remedy: str
    cost_share: float | None = None  # of the step
    cost_basis: CostBasis | None = None

    @property
    def title(self) -> str:
        return TITLES[self.name]
