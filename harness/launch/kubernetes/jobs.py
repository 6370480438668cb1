"""Follows the jobs that Kubernetes has taken: their states, their pods' output, and their deletion."""

import json
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from harness.launch import job_state
from harness.launch.job_state import JobState, SchedulerError, ask
from harness.launch.kubernetes.kubectl import command_at
from harness.launch.kubernetes.manifests import RUN_LABEL
from harness.launch.kubernetes.pod import CONTAINER
from harness.launch.kubernetes.text import Manifest

_RESOURCES = {"Job": "jobs.batch", "JobSet": "jobsets.jobset.x-k8s.io"}
_FIRST_POD = "batch.kubernetes.io/job-completion-index=0"
_TAIL_LINES, _MAX_PODS = 200, 10_000


@dataclass(frozen=True)
class Place:
    """Where a job went. The user's current context may be another by the time that they ask about it."""

    context: str | None
    server: str | None
    namespace: str

    def kubectl(self, *words: str) -> list[str]:
        return command_at(self.context, self.namespace, words)


def place_of(context: str | None, namespace: str) -> Place:
    """Reads the kubeconfig alone. A pod's own service account has none."""
    try:
        config = json.loads(ask(command_at(context, None, ["config", "view", "--minify", "--output=json"])))
        return Place(config["contexts"][0]["name"], config["clusters"][0]["cluster"]["server"], namespace)
    except (SchedulerError, ValueError, LookupError, TypeError):
        return Place(context, None, namespace)


def job_states(place: Place, kinds: dict[str, str]) -> dict[str, JobState]:
    """`kinds` has the kind of each job by its name."""
    resources = ",".join(sorted({_RESOURCES[kind] for kind in kinds.values()}))
    answer = ask(place.kubectl("get", resources, f"--selector={RUN_LABEL}", "--output=json"))
    try:
        found = {(item["kind"], item["metadata"]["name"]): item for item in json.loads(answer)["items"]}
    except (ValueError, LookupError, TypeError):
        raise SchedulerError("kubectl's answer is not a list of objects") from None
    states = {name: state_of(found[kind, name]) for name, kind in kinds.items() if (kind, name) in found}
    if len(states) < len(kinds) and place_of(place.context, place.namespace) != place:
        raise SchedulerError(f"kubectl's context no longer names the cluster at {place.server}")
    return {name: states.get(name, JobState(job_state.GONE, True)) for name in kinds}


def state_of(job: Manifest) -> JobState:
    """Of a Job or a JobSet."""
    status = job.get("status") or {}
    holding = {each["type"]: each for each in status.get("conditions") or [] if each["status"] == "True"}
    if holding.keys() & {"Complete", "Completed"}:
        return JobState(job_state.COMPLETED, True)
    if failure := holding.get("Failed"):
        name = job_state.TIMEOUT if failure.get("reason") == "DeadlineExceeded" else job_state.FAILED
        return JobState(name, True, failure.get("message") or failure.get("reason"))
    if job["spec"].get("suspend"):
        return JobState(job_state.PENDING, False, "suspended until its queue admits it")
    if any(each.get("ready") or each.get("succeeded") for each in status.get("replicatedJobsStatus") or [status]):
        return JobState(job_state.RUNNING, False)
    return JobState(job_state.PENDING, False, "its pods are not ready")


def delete(place: Place, kinds: dict[str, str]) -> None:
    objects = (f"{_RESOURCES[kind]}/{name}" for name, kind in kinds.items())
    ask(place.kubectl("delete", "--wait=false", "--ignore-not-found", *objects))


def last_output(place: Place, names: Collection[str]) -> dict[str, str]:
    """The end of what each job's first pod has printed."""
    selector = f"{RUN_LABEL} in ({','.join(names)}),{_FIRST_POD}"
    lines = defaultdict(list)
    for pod, line in re.findall(r"^\[pod/([^/]+)/\S+ (.*)$", ask(_logs(place, selector, _TAIL_LINES)), re.MULTILINE):
        lines[pod].append(line)
    return {name: "\n".join(said) for pod, said in lines.items() for name in names if pod.startswith(f"{name}-")}


def output(place: Place, name: str, follow: bool, since: str | None) -> Iterator[str]:
    """Each line of every pod, after the pod's name."""
    command = _logs(place, f"{RUN_LABEL}={name}", -1)
    command += ["--follow", f"--max-log-requests={_MAX_PODS}"] * follow + [f"--since-time={since}"] * bool(since)
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, text=True, errors="replace"
        ) as kubectl:
            try:
                yield from kubectl.stdout or ()
                kubectl.wait()
            finally:
                kubectl.kill()
        if kubectl.returncode:
            errors.seek(0)
            raise SchedulerError.of("kubectl", errors.read())


def _logs(place: Place, selector: str, lines: int) -> list[str]:
    options = [f"--container={CONTAINER}", "--prefix", "--ignore-errors", f"--tail={lines}"]
    return place.kubectl("logs", f"--selector={selector}", *options)
