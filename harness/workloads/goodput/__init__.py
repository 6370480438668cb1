"""Pretraining with checkpoints, faults and restarts.

On each node a supervisor starts torchrun's agent, which starts the ranks. Ranks come and go, so they report through
the run's event log and not through a pipe.
"""

from harness.launch.elastic import EXIT_RESUMABLE as EXIT_RESUMABLE

REPORT_FILE, STOP_FILE, BEATS_FOLDER, FIRED_FOLDER = "report.json", "stop", "beats", "fired"
JOB_VARIABLE = "HARNESS_JOB_FILE"  # not an argument, because torchrun rewrites the `$` in those
