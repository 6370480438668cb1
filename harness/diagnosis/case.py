"""A result, with what `plan` expects of its job and the recipe that it is held against."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.config.spec import Spec, from_dict
from harness.estimate.throughput import Projection, project
from harness.metrics.readings import Missing
from harness.results.breakdowns import measured_step_s, parts_of
from harness.results.flags import Flag
from harness.results.matching import section_of
from harness.results.record import Result
from harness.results.verdict import Judgement, judge

TRANSFERS = ("tensor_parallel", "context_parallel", "expert_parallel", "pipeline_transfers", "data_parallel")
_PLANNED_AS = {
    "gemm": ("products",),
    "attention": ("attention",),
    "other_compute": ("scan", "memory_traffic", "optimizer"),
    "exposed_communication": (*TRANSFERS, "pipeline_bubble"),  # a stage waits out the bubble in a receive
    "idle": ("host",),
}


def _trains(spec: Spec) -> tuple[Any, ...]:
    """Overrides can turn a recipe into other work, which is then no guide."""
    return spec.fine_tunes, spec.uses_lora and (spec.finetune.rank, spec.finetune.targets)


@dataclass(frozen=True)
class Case:
    result: Result

    def metric(self, name: str) -> Any:
        return self.result.metrics.get(name)

    def seen(self, flag: Flag) -> str | None:
        """What the audit saw, if it raised the flag."""
        if flag not in self.result.flags:
            return None
        return str(self.result.findings.get(flag, flag)).removesuffix(flag.advice).rstrip(". ")

    @property
    def on_cpu(self) -> bool:
        return Flag.CPU in self.result.flags

    @property
    def serves(self) -> bool:
        return self.result.workload == "inference"

    @property
    def step_s(self) -> float | None:
        return measured_step_s(self.result)

    @property
    def parts_s(self) -> Mapping[str, float]:
        return parts_of(self.result) or {}

    def profiled_share(self, seconds: float) -> float:
        return seconds / sum(self.parts_s.values())

    @functools.cached_property
    def spec(self) -> Spec | None:
        """Only a run of the harness's own model has one."""
        if self.result.basis == "measured" and "backend" in self.result.config:
            with contextlib.suppress(TypeError, AttributeError):  # a damaged config
                return from_dict(Spec, self.result.config)
        return None

    @functools.cached_property
    def plan(self) -> Projection | Missing:
        if self.serves:
            return Missing("an inference plan is a bound, and has no parts")
        return project(self.spec) if self.spec else Missing("the result does not hold a whole job")

    @property
    def planned_parts_s(self) -> Mapping[str, float]:
        """Under the names of a profile's parts. The planner has no copies."""
        if isinstance(plan := self.plan, Missing):
            return {}
        return {part: sum(plan.parts_s[name] for name in names) for part, names in _PLANNED_AS.items()}

    @functools.cached_property
    def judgement(self) -> Judgement:
        return judge(self.result)

    @property
    def published(self) -> Mapping[str, Any]:
        return section_of(self.result.method, "published")

    @functools.cached_property
    def recipe(self) -> Spec | None:
        """That of the published figure, or else the one that the run began from."""
        name = self.published.get("recipe") or self.result.setting("recipe")
        if name and self.spec and not self.spec.smoke:
            with contextlib.suppress(InputError):  # it came from a folder of the user's own
                recipe = compose_spec([f"recipe={name}"])
                return recipe if _trains(recipe) == _trains(self.spec) else None
        return None

    @functools.cached_property
    def recipe_plan(self) -> Projection | Missing:
        return project(self.recipe) if self.recipe and not self.recipe.serves else Missing("no training recipe")
