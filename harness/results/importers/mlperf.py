"""MLPerf training logs. A job warms up before its clock starts, and each line is a mean since the one before."""

from typing import Any

from harness.results.importers.draft import at, epoch_time, json_after, positive
from harness.results.importers.steps import LogFormat, Step, finite

_MARKER = ":::MLLOG "
_SETTINGS = {
    "global_batch_size": "train.global_batch",
    "max_sequence_length": "train.seq_len",
    "micro_batch_size": "train.micro_batch",
    "tensor_parallelism": "parallel.tp",
    "pipeline_parallelism": "parallel.pp",
    "context_parallelism": "parallel.cp",
    "expert_parallelism": "parallel.ep",
}


def _step(line: str) -> Step | None:
    event = json_after(line, _MARKER)
    if event.get("key") != "tracked_stats" or not (time_s := positive(at(event, "value", "train_step_time"))):
        return None
    # Some submitters count samples under the name `step`, so it is a step only beside another count of samples.
    step, samples = (positive(at(event, "metadata", name)) for name in ("step", "samples_count"))
    loss = at(event, "value", "reduced_train_loss")
    return Step(
        int(step) if step and samples and step < samples else None,
        time_s=time_s,
        loss=finite(str(loss)),
        skipped=loss is not None and finite(str(loss)) is None,
    )


def _setting(line: str) -> dict[str, Any]:
    event = json_after(line, _MARKER)
    key = _SETTINGS.get(str(event.get("key")))
    return {key: event["value"]} if key and positive(event.get("value")) else {}


MLPERF = LogFormat(
    "mlperf",
    _MARKER,
    _step,
    first_step=0,
    cold_steps=0,
    averages=True,
    setting_markers=(_MARKER,),
    settings=_setting,
    secondary=True,
    time=lambda line: epoch_time((positive(json_after(line, _MARKER).get("time_ms")) or 0) / 1e3),
)
