"""A `harness run` that finds itself on the null GPU takes its real course, and is stored as a rehearsal."""

import os
import shutil
from pathlib import Path

from harness.estimate.finetuning import PACK_METRICS
from harness.launch.null_gpu import SET_ASIDE
from harness.launch.ranks import Ending
from harness.results.events import EVENTS_FOLDER
from harness.results.profile_files import note_snapshots
from harness.results.record import Result
from harness.session.rehearsal.record import record_rehearsal
from harness.workloads.goodput import REPORT_FILE
from harness.workloads.outcomes.base import Outcome

_KEPT = ("peak_memory_bytes", "peak_reserved_bytes", "quantized_gemms")


def complete_as_rehearsal(outcome: Outcome, result: Result, ending: Ending, run_folder: Path) -> None:
    """Of what a measurement would have said, only the status is kept."""
    spec, as_if_measured = outcome.spec, Result.begin(result.config)
    outcome.audits_arithmetic = False
    outcome.complete(as_if_measured, ending)
    result.status, result.error = as_if_measured.status, as_if_measured.error
    if spec.recovers and result.status == "ok":  # its logs hold times and losses, and a requeued job would need them
        shutil.rmtree(run_folder / EVENTS_FOLDER, ignore_errors=True)
        (run_folder / REPORT_FILE).unlink(missing_ok=True)
    stand_ins = outcome.system.pop("stand_ins", {})
    result.system |= outcome.system
    method = {name: value for name, value in outcome.method.items() if name != "window_started_unix_s"}
    ranks = []
    for rank in outcome.ranks[:1]:  # no gather reaches another process, so the rest are copies of this one
        readings = {name: rank.readings.get(name) for name in (*_KEPT, *PACK_METRICS * spec.fine_tunes)}
        if result.workload in ("pretrain", "finetune") and (launches := rank.readings.get("window_launches")):
            readings["launches_per_step"] = launches // (spec.train.steps - spec.train.warmup)
        ranks.append({"rank": rank.identity["rank"], "status": result.status, **readings, "method": method})
    record_rehearsal(result, spec, ranks, stand_ins, int({**os.environ, **spec.env}.get(SET_ASIDE, 0)))
    note_snapshots(spec, result, run_folder)
