"""From a Spec to a stored Result. This side of a run never loads torch."""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import yaml

from harness.config.errors import InputError
from harness.config.machine import find_launcher, has_null_gpu
from harness.config.secrets import Secrets
from harness.config.spec import Spec
from harness.estimate.memory import refuse_if_state_cannot_fit
from harness.launch.elastic import Node
from harness.launch.environment import rank_environments
from harness.launch.ranks import Ending, supervise
from harness.measure.audit_arithmetic import training_fault
from harness.measure.bench import BENCH, bench_config
from harness.measure.report import Step
from harness.measure.system import describe_host
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.store import LOG_FILE, RunFolder, Store
from harness.session.goodput import process_started_unix_s, supervise_node
from harness.session.rehearsal.of_run import complete_as_rehearsal
from harness.workloads.inputs import Inputs, prepare_inputs
from harness.workloads.outcomes.base import Outcome
from harness.workloads.outcomes.bench import BenchOutcome
from harness.workloads.outcomes.goodput import GoodputOutcome
from harness.workloads.outcomes.inference import InferenceOutcome

TRACE_FILE, FAULT_FILE = "trace.json", "fault-{}.json"
_OWN_LAUNCHER = (
    "workload=goodput starts torchrun itself, to watch it from outside. Drop torchrun or srun and write gpus=N, "
    "or use `harness submit` across nodes."
)


class Watcher(Protocol):
    def step(self, step: Step) -> None: ...

    def answered(self, count: int) -> None: ...

    def output(self, rank: int, line: str) -> None: ...


def only_rehearses(spec: Spec) -> bool:
    return spec.device == "cuda" and has_null_gpu(spec.env)


def step_line(spec: Spec, step: Step) -> str:
    if only_rehearses(spec):
        return f"step {step.step}/{spec.train.steps}  rehearsed on the null GPU"
    if fault := training_fault(spec, [step]):
        return f"step {step.step}/{spec.train.steps}  {fault}"
    phase = " (warm-up)" if step.step <= spec.train.warmup else ""
    rate = spec.tokens_per_step / step.time_s
    return (
        f"step {step.step}/{spec.train.steps}  loss {step.loss:.4f}  {step.time_s:.3f} s  {rate:,.0f} tokens/s{phase}"
    )


def begin_result(spec: Spec, bench: bool, run_id: str | None = None) -> Result:
    result = Result.begin(bench_config(spec.to_dict()) if bench else spec.to_dict())
    result.id = run_id or result.id
    return result


def new_outcome(spec: Spec, bench: bool, run_folder: Path = Path()) -> Outcome:
    if spec.recovers and not bench:
        return GoodputOutcome(spec, run_folder=run_folder)
    return BenchOutcome(spec) if bench else InferenceOutcome(spec) if spec.serves else Outcome(spec)


def run_job(
    spec: Spec,
    store: Store,
    watcher: Watcher,
    bench: bool = False,
    folder: RunFolder | None = None,
    started: float | None = None,
) -> Result:
    """Run and store one job. Bad input raises InputError before anything is stored; any later fault is a Result.

    A submitted job already has its `folder`. Goodput counts from `started`, in Unix seconds.
    """
    started = started or time.time()
    if not bench:
        refuse_if_state_cannot_fit(spec)
    if spec.recovers and not folder and find_launcher():
        raise InputError(_OWN_LAUNCHER)
    with scratch_folder() as scratch:
        inputs, tokens = prepare_inputs(spec, scratch)
        result = begin_result(spec, bench, folder.path.name if folder else None)
        result.system = describe_host()
        if tokens:
            result.method |= {"data_tokens": tokens.tokens, "data_sha256": tokens.sha256}
            if tokens.repeats:
                result.flag([(Flag.DATA_REPEATED, f"the text has {tokens.tokens:,} tokens, and was read again")])
        submitted, folder = folder is not None, folder or store.create(result.id)
        outcome = new_outcome(spec, bench, folder.path)
        with contextlib.suppress(OSError):  # a disk that is full now may have room for the result later
            _write_config(folder, result)
        if spec.profile.steps and spec.profile.tool == "torch":
            inputs.trace_path = str(folder.path / TRACE_FILE)
        if spec.recovers:
            node = Node.of_submitted_job() if submitted else Node()
            ending = supervise_node(spec, node, inputs, folder.path, scratch, started, _narrator(watcher))
        else:
            ending = _launch(outcome, inputs, scratch, watcher, folder.path / LOG_FILE)
        if submitted and ending.crashes:
            note_fault(folder.path, 0, outcome.failures, ending.crashes, outcome.last_output)
        if only_rehearses(spec) or "stand_ins" in outcome.system:
            complete_as_rehearsal(outcome, result, ending, folder.path)
            save_result(folder, result)
        else:
            outcome.complete(result, ending)
            save_result(folder, result, outcome.write_series)
    return result


def follow_job(spec: Spec, watcher: Watcher, bench: bool = False, run_folder: Path | None = None) -> bool:
    """Be a rank other than 0 under a launcher, which stores no result. True if the rank ended well."""
    if not bench:
        refuse_if_state_cannot_fit(spec)
    with scratch_folder() as scratch:
        if spec.recovers:
            if run_folder is None:
                raise InputError(_OWN_LAUNCHER)
            node, inputs = Node.of_submitted_job(), prepare_inputs(spec, scratch)[0]
            ending = supervise_node(spec, node, inputs, run_folder, scratch, process_started_unix_s(), lambda _: None)
            return not (ending.crashes or ending.stop_signal)
        outcome = new_outcome(spec, bench)
        ending = _launch(outcome, prepare_inputs(spec, scratch)[0], scratch, watcher, log_path=None)
    if run_folder and ending.crashes:
        note_fault(run_folder, min(ending.crashes), outcome.failures, ending.crashes, outcome.last_output)
    for failure in outcome.failures:
        watcher.output(failure["rank"], failure["message"])
    return not (ending.crashes or ending.stop_signal)


def note_fault(
    run_folder: Path,
    rank: int,
    failures: Sequence[dict[str, Any]],
    crashes: dict[int, int] | None = None,
    last_output: dict[int, str] | None = None,
) -> None:
    """For a submitted job's result. Slurm may kill rank 0 before it hears of another rank's end."""
    fault = {"failures": failures, "crashes": crashes or {}, "last_output": last_output or {}}
    with contextlib.suppress(OSError):
        RunFolder(run_folder).write(FAULT_FILE.format(rank), json.dumps(fault) + "\n")


def record_refusal(config: dict[str, Any], why: str, store: Store, basis: str = "measured") -> Result:
    """Store a point of a sweep that could not start."""
    result = Result.refused(config, why, basis)
    result.system = describe_host()
    save_result(store.create(result.id), result)
    return result


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True) as name:
        yield Path(name)


def _launch(outcome: Outcome, inputs: Inputs, scratch: Path, watcher: Watcher, log_path: Path | None) -> Ending:
    spec, job_file, bench = outcome.spec, scratch / "job.json", isinstance(outcome, BenchOutcome)
    job_file.write_text(json.dumps({"spec": spec.to_dict(), "inputs": vars(inputs), BENCH: bench}))

    def log(line: str) -> None:
        if log_path is not None:
            with contextlib.suppress(OSError), log_path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"{line}\n")

    def on_event(event: dict[str, Any]) -> None:
        outcome.take(event)
        if event["kind"] == "step":
            log(step_line(spec, outcome.steps[-1]))
            watcher.step(outcome.steps[-1])
        elif event["kind"] == "answered":
            watcher.answered(event["count"])
        elif event["kind"] == "failure":
            log(f"[rank {event['failure']['rank']}] {event['failure']['message']}")

    def on_output(rank: int, line: str) -> None:
        outcome.last_output[rank] = line[:400]
        log(f"[rank {rank}] {line}")
        if log_path is None:
            watcher.output(rank, line)

    # -P keeps a folder named `harness` or `torch` in the working directory from being imported.
    command = [sys.executable, "-P", "-m", "harness.workloads.worker", str(job_file)]
    return supervise(command, rank_environments(spec, find_launcher(), scratch), on_event, on_output)


def _narrator(watcher: Watcher) -> Callable[[dict[str, Any]], None]:
    def narrate(event: dict[str, Any]) -> None:
        if event["kind"] == "step":
            watcher.step(Step(event["step"], event["time_s"], event["loss"], event["grad_norm"]))
        elif event["kind"] == "fault":
            watcher.output(event["rank"], f"fault: {event['fault']} at step {event['step']}")
        elif event["kind"] == "restored" and event["step"]:
            watcher.output(0, f"resumed from step {event['step']}")

    return narrate


def _write_config(folder: RunFolder, result: Result) -> None:
    folder.write("config.yaml", yaml.safe_dump(result.config, sort_keys=False))


def save_result(folder: RunFolder, result: Result, write_series: Callable[[RunFolder], None] | None = None) -> None:
    """If the disk is full the run fails, but its figures stay in the Result for the caller to print."""
    result.error = result.error and Secrets().hidden(result.error)  # a library may quote a proxy's address
    try:
        _write_config(folder, result)
        if write_series is not None:
            write_series(folder)
        folder.publish(result)
    except OSError as error:
        result.status = "failed" if result.status == "ok" else result.status
        result.error = f"{result.error or ''} Could not store the result in {folder.path}: {error.strerror}.".strip()
