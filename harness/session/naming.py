"""Names a submitted job by what it runs, and by what sets it apart from those that were submitted with it."""

import re
from collections.abc import Collection, Sequence

from harness.config.compose import Job
from harness.config.overrides import key_of
from harness.config.spec import Spec
from harness.config.workloads import BENCH

_MAX_NAME, _MAX_VALUE = 100, 40


def swept_words(jobs: Sequence[Job]) -> list[list[str]]:
    """For each job, the overrides that some other lacks."""
    shared = set.intersection(*(set(job.overrides) for job in jobs))
    return [[word for word in job.overrides if word not in shared and key_of(word) != "store"] for job in jobs]


def job_name(spec: Spec, swept: Collection[str] = (), repeat: int | None = None) -> tuple[str, str]:
    """The name, and the end of it that tells the job apart, which a shorter name must keep."""
    keys = set(map(key_of, swept))
    facts = {
        "model": spec.model.name,
        **({"finetune.method": spec.finetune.method} if spec.fine_tunes else {}),
        "gpus": f"{spec.gpus}gpu" if spec.device == "cuda" else f"{spec.gpus}x",
        "hardware": spec.hardware.name,
        "precision": spec.precision.name,
    }
    if spec.workload.name == BENCH:
        facts = {"workload": BENCH, "gpus": facts["gpus"], "hardware": facts["hardware"]}
    point = [fact for key, fact in facts.items() if key in keys]
    common = [fact for key, fact in facts.items() if key not in keys]
    if spec.suite_job:
        common, point = [], [spec.suite_job]
    elif spec.recipe and not point and all(f"_{fact}_" in f"_{spec.recipe}_" for fact in facts.values()):
        common, point = ([], [spec.recipe]) if "recipe" in keys else ([spec.recipe], [])
    elif spec.recipe and "recipe" in keys:  # the overrides have made its name untrue
        common, point = [], [*facts.values()]
    point += [_short(word) for word in swept if key_of(word) not in (*facts, "recipe")]
    ending = _plain([*point, repeat and f"r{repeat}"])[-(_MAX_NAME - len("harness-")) :]
    return _plain([_plain(["harness", *common])[: _MAX_NAME - len(ending) - 1], ending]), ending


def _short(word: str) -> str:
    return f"{key_of(word).rpartition('.')[2]}_{word.partition('=')[2][-_MAX_VALUE:]}"


def _plain(parts: Sequence[object]) -> str:
    return re.sub(r"[^\w.-]", "_", "-".join(str(part) for part in parts if part))
