"""NeMo's logs: the lines of NeMo 2, and the progress bar of NeMo 1."""

import re

from harness.results.importers.draft import positive
from harness.results.importers.sample_counts import printed_count
from harness.results.importers.steps import LogFormat, Step, finite, hold_the_first

RUNNING_MEAN = 5  # steps in each time, in the configs of NeMo 1's launcher and of Google's recipes
_TIME = "train_step_timing in s"
_FIELD = re.compile(
    rf"\b({_TIME}|global_step|global_batch_size|consumed_samples|reduced_train_loss|TFLOPS_per_GPU"
    r"|peak_memory_usage|max_memory_reserved|max_memory_allocated)(?:: |=)([\w.+-]+)(?=[\s,\]])"
)


def step_of(fields: dict[str, str]) -> Step | None:
    if _TIME not in fields or (number := finite(fields.get("global_step"))) is None:
        return None
    batch, loss = positive(fields.get("global_batch_size")), finite(fields.get("reduced_train_loss"))
    counted = not batch and positive(fields.get("consumed_samples")) and "e" not in fields["global_step"]
    reserved = positive(fields.get("max_memory_reserved") or fields.get("peak_memory_usage"))
    allocated = positive(fields.get("max_memory_allocated"))
    return Step(
        int(number),
        time_s=positive(fields[_TIME]),
        batch=int(batch) if batch else None,
        loss=loss,
        skipped=loss is None and "reduced_train_loss" in fields,
        tflops=positive(fields.get("TFLOPS_per_GPU")),
        reserved_bytes=round(reserved) if reserved else None,
        allocated_bytes=round(allocated) if allocated else None,
        samples=printed_count(fields["consumed_samples"]) if counted else None,
    )


def running_mean_starts(steps: list[Step]) -> list[int]:
    return [max((step.number or 0) - RUNNING_MEAN + 1, 0) for step in steps]


def _starts(steps: list[Step]) -> list[int] | None:
    """A line does not say whether its time is a running mean, but a slow first step shows it."""
    return running_mean_starts(steps) if hold_the_first(steps, RUNNING_MEAN - 1) else None


NEMO = LogFormat("nemo", _TIME, lambda line: step_of(dict(_FIELD.findall(line))), first_step=0, starts=_starts)
