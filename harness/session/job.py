"""Runs the job of a Spec on its ranks, and stores its Result."""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness.config.errors import InputError
from harness.config.machine import find_launcher
from harness.config.spec import Spec
from harness.config.workloads import settings_of
from harness.data.engine_traffic import with_request_lengths
from harness.data.tokenize import TokenFile
from harness.estimate.memory import refuse_if_state_cannot_fit
from harness.launch.elastic import Node
from harness.launch.environment import rank_environments
from harness.launch.ranks import Ending, deferring_stop_signals, supervise
from harness.measure.system import describe_host
from harness.results.finetuning import examples_file_method
from harness.results.flags import Flag
from harness.results.profile_files import TRACE_FILE as TRACE_FILE
from harness.results.record import Result
from harness.results.store import LOG_FILE, RunFolder, Store
from harness.session.goodput import process_started_unix_s, supervise_node
from harness.session.progress import Watcher, only_rehearses, step_line
from harness.session.rehearsal.of_run import complete_as_rehearsal
from harness.session.storing import begin_result, note_fault, save_result, write_config
from harness.workloads.events import Answered, Failed, StepTaken, decode
from harness.workloads.goodput.events import FaultStruck, Restored, StepLogged
from harness.workloads.inputs import Inputs, prepare_inputs
from harness.workloads.outcomes.base import Outcome
from harness.workloads.table import workload_of
from harness.workloads.traffic_record import traffic_method

_OWN_LAUNCHER = (
    "workload=goodput starts torchrun itself, to watch it from outside. Drop torchrun or srun and write gpus=N, "
    "or use `harness submit` across nodes."
)


def new_outcome(spec: Spec, run_folder: Path = Path()) -> Outcome:
    return workload_of(spec.to_dict()).load_outcome()(spec, run_folder=run_folder)


def run_job(
    spec: Spec, store: Store, watcher: Watcher, folder: RunFolder | None = None, started: float | None = None
) -> Result:
    """Runs and stores one job. Bad input raises InputError before anything is stored; any later fault is a Result.

    A submitted job already has its `folder`. Goodput counts from `started`, in Unix seconds.
    """
    started, spec = started or time.time(), with_request_lengths(spec)
    if settings_of(spec.to_dict()).has_model:
        refuse_if_state_cannot_fit(spec)
    if spec.recovers and not folder and find_launcher():
        raise InputError(_OWN_LAUNCHER)
    with scratch_folder() as scratch:
        inputs, tokens = prepare_inputs(spec, scratch)
        result = begin_result(spec, folder.path.name if folder else None)
        result.system = describe_host()
        if spec.serves:
            text = spec.data.path if spec.data.path and Path(spec.data.path).is_file() else None  # a pipe is read once
            result.method |= traffic_method(spec.infer, text, spec.data.text_key)
        if tokens:
            _note_data(result, spec, tokens)
        submitted, folder = folder is not None, folder or store.create(result.id)
        outcome = new_outcome(spec, folder.path)
        with contextlib.suppress(OSError):  # a disk that is full now may have room for the result later
            write_config(folder, result)
        inputs.run_folder = str(folder.path)
        if spec.recovers:
            node = Node.of_submitted_job() if submitted else Node()
            ending = supervise_node(spec, node, inputs, folder.path, scratch, started, _narrator(watcher))
        else:
            ending = _launch(outcome, inputs, scratch, watcher, folder.path / LOG_FILE)
        with deferring_stop_signals():  # torchrun stops this process as soon as another rank's has failed
            if submitted and ending.crashes:
                note_fault(folder.path, 0, outcome.failures, ending.crashes, outcome.last_output)
            if only_rehearses(spec) or "stand_ins" in outcome.system:
                complete_as_rehearsal(outcome, result, ending, folder.path)
                save_result(folder, result)
            else:
                outcome.complete(result, ending)
                save_result(folder, result, outcome.write_series)
    return result


def _note_data(result: Result, spec: Spec, data: TokenFile) -> None:
    result.method |= {"data_tokens": data.tokens, "data_sha256": data.sha256}
    size = f"the text has {data.tokens:,} tokens"
    if data.examples:
        result.method |= {"data_examples": data.examples} | examples_file_method(spec.data.path)
        size = f"the file has {data.examples:,} example{'s' * (data.examples > 1)}"
    if data.repeats and not (spec.serves and spec.infer.duration_s):  # whose outcome knows what it read
        result.flag([(Flag.DATA_REPEATED, f"{size}, and was read again")])
    if data.examples_cut:
        count = f"{data.examples_cut:,} of {data.examples:,} examples"
        result.flag([(Flag.EXAMPLES_CUT, f"{count} had to be cut to {spec.train.seq_len:,} tokens")])


def follow_job(spec: Spec, watcher: Watcher, run_folder: Path | None = None) -> bool:
    """Runs a launcher's rank other than 0, which stores no result, and says whether it ended well."""
    spec = with_request_lengths(spec)
    if settings_of(spec.to_dict()).has_model:
        refuse_if_state_cannot_fit(spec)
    with scratch_folder() as scratch:
        if spec.recovers:
            if run_folder is None:
                raise InputError(_OWN_LAUNCHER)
            node, inputs = Node.of_submitted_job(), prepare_inputs(spec, scratch)[0]
            ending = supervise_node(spec, node, inputs, run_folder, scratch, process_started_unix_s(), lambda _: None)
            return not (ending.crashes or ending.stop_signal)
        outcome = new_outcome(spec)
        ending = _launch(outcome, prepare_inputs(spec, scratch)[0], scratch, watcher, log_path=None)
    if run_folder and ending.crashes:
        note_fault(run_folder, min(ending.crashes), outcome.failures, ending.crashes, outcome.last_output)
    for failure in outcome.failures:
        watcher.output(failure["rank"], failure["message"])
    return not (ending.crashes or ending.stop_signal)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True) as name:
        yield Path(name)


def _launch(outcome: Outcome, inputs: Inputs, scratch: Path, watcher: Watcher, log_path: Path | None) -> Ending:
    spec, job_file = outcome.spec, scratch / "job.json"
    job_file.write_text(json.dumps({"spec": spec.to_dict(), "inputs": vars(inputs)}))

    def log(line: str) -> None:
        if log_path is not None:
            with contextlib.suppress(OSError), log_path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"{line}\n")

    def on_event(line: dict[str, Any]) -> None:
        if event := decode(line):
            outcome.take(event)
        match event:
            case StepTaken(step):
                log(step_line(spec, step))
                watcher.step(step)
            case Answered(count):
                watcher.answered(count)
            case Failed(failure):
                log(f"[rank {failure['rank']}] {failure['message']}")

    def on_output(rank: int, line: str) -> None:
        outcome.last_output[rank] = line[:400]
        log(f"[rank {rank}] {line}")
        if log_path is None:
            watcher.output(rank, line)

    # -P keeps a folder named `harness` or `torch` in the working directory from being imported.
    command = [sys.executable, "-P", "-m", "harness.workloads.worker", str(job_file)]
    return supervise(command, rank_environments(spec, find_launcher(), scratch), on_event, on_output)


def _narrator(watcher: Watcher) -> Callable[[dict[str, Any]], None]:
    def narrate(line: dict[str, Any]) -> None:
        match decode(line, among=(StepLogged, FaultStruck, Restored)):
            case StepLogged() as logged:
                watcher.step(logged.as_step())
            case FaultStruck(fault=fault, rank=rank, step=step):
                watcher.output(rank, f"fault: {fault} at step {step}")
            case Restored(step) if step:
                watcher.output(0, f"resumed from step {step}")

    return narrate
