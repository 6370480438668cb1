"""Submits jobs to Slurm or Kubernetes. A point that is refused does not hold back the others."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from harness.api.calls import Log, PathName
from harness.api.jobs import check_memory, checked_jobs, store_of
from harness.api.stores import StoreName, store_root
from harness.config.cluster import Cluster, allocate, check_scheduler
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.spec import Spec
from harness.config.suite_jobs import in_suite
from harness.launch.kubernetes import kubectl, volumes
from harness.launch.kubernetes.jobs import place_of
from harness.launch.kubernetes.manifests import manifests
from harness.launch.kubernetes.pod import NO_IMAGE
from harness.launch.kubernetes.text import to_yaml
from harness.launch.sbatch import batch_script
from harness.launch.slurm import UnknownSegmentOptionError, require_sbatch
from harness.results.store import Store
from harness.session.kubernetes_record import KubernetesRecord
from harness.session.naming import swept_words
from harness.session.storing import begin_result
from harness.session.submission import job_document, submit
from harness.session.submitted_server import node_spec, server_fields


@dataclass(frozen=True)
class SubmitOptions:
    scheduler: Literal["slurm", "k8s"]
    dry_run: bool = False
    store: StoreName = None
    config_dir: PathName | None = None
    after: tuple[str, ...] = ()  # Slurm jobs that must have ended, in any way, before these start

    def __post_init__(self) -> None:
        if self.after and self.scheduler != "slurm":
            raise InputError("only Slurm can start a job after another.")
        if bad := [job_id for job_id in self.after if not re.fullmatch(r"[0-9]+", job_id)]:
            raise InputError(f"after: {bad[0]!r} is not a Slurm job id.")


def submit_jobs(
    jobs: Sequence[Job], options: SubmitOptions, log: Log, announce: Log
) -> tuple[list[dict[str, Any]], list[str]]:
    """Gives a document for each repeat that was sent, and why the others were not. If none was, it raises InputError.

    A document has the run's `id` and the scheduler's `job_id`.
    `announce` gets each job's id as soon as it is queued, or on a dry run its script or manifest.
    """
    points, refusals = [], []
    for job, swept in zip(jobs, swept_words(jobs), strict=True):
        try:
            job = _with_preset(job, options)
            repeats = range(1, job.repeats + 1) if job.repeats > 1 else [None]
            points += [_point(job, options, log, swept, repeat) for repeat in repeats]
        except InputError as error:
            refusals.append((job.overrides, error))
    if points and not options.dry_run:
        (require_sbatch if options.scheduler == "slurm" else kubectl.require_kubectl)()

    documents = []
    for point in points:
        try:
            document, said = point.send(options.dry_run, log)
        except InputError as error:
            refusals.append((point.overrides, error))
        else:
            documents.append(document)
            announce(said)
    if not documents:
        raise refusals[0][1]
    return documents, [f"{' '.join(overrides)}: {refusal}" for overrides, refusal in refusals]


@dataclass(frozen=True)
class _SlurmPoint:
    overrides: tuple[str, ...]
    store: Store
    run_id: str
    job: dict[str, Any]
    script: str
    script_without_segment: str | None  # unless the user chose the segment

    def send(self, dry_run: bool, log: Log) -> tuple[dict[str, Any], str]:
        document = {"job_id": None, "id": None, "folder": None, "script": self.script, "config": self.job["config"]}
        if dry_run:
            said = self.script
        else:
            try:
                job_id = submit(self.store, self.run_id, _stamped(self.job), self.script)
            except UnknownSegmentOptionError:
                if self.script_without_segment is None:
                    raise
                log("This sbatch has no --segment, so the job's nodes may lie in several racks.")
                return replace(self, script=self.script_without_segment, script_without_segment=None).send(dry_run, log)
            folder = self.store.root / self.run_id
            document |= {"job_id": job_id, "id": self.run_id, "folder": str(folder)}
            said = f"Slurm job {job_id} is run {self.run_id}\n"
            log(f"run folder: {folder}")
        return document, said


@dataclass(frozen=True)
class _KubernetesPoint:
    overrides: tuple[str, ...]
    spec: Spec
    cluster: Cluster
    folder: PurePosixPath  # as the pods see it
    job: dict[str, Any]
    store: Store  # on this machine, for the job's record

    def send(self, dry_run: bool, log: Log) -> tuple[dict[str, Any], str]:
        spec, cluster = self.spec, self.cluster
        job = self.job if dry_run else _stamped(self.job)
        objects = manifests(spec, cluster, job, self.folder)
        said = to_yaml(objects)
        document = {"job_id": None, "namespace": cluster.namespace, "id": self.folder.name, "folder": str(self.folder)}
        if not dry_run:
            if not cluster.container:
                raise InputError("set cluster.container to an image that has the harness, built from containers/.")
            spans_nodes = spec.device == "cuda" and allocate(spec, cluster).nodes > 1  # CPU pods may share one
            shared = volumes.written_claims(spec, cluster, self.folder) if spans_nodes else set()
            kubectl.check_claims(cluster, set(volumes.claims(cluster).values()), shared)
            kind, name = objects[0]["kind"], objects[0]["metadata"]["name"]
            place = place_of(cluster.context, kubectl.create(cluster, objects))
            try:
                KubernetesRecord(self.folder.name, kind, name, place, str(self.folder), job).write(self.store)
            except OSError as error:
                log(f"warning: `harness jobs` will not find {name}: {self.store.root}: {error.strerror}.")
            document |= {"job_id": name, "namespace": place.namespace}
            said = f"{kind} {name} in {place.namespace} is run {self.folder.name}\n"
            log(f"run folder, in the pods: {self.folder}")
        elif not cluster.container:
            log(f"cluster.container is not set, so the image is written as {NO_IMAGE}.")
        return document | {"manifests": objects, "config": self.job["config"]}, said


def _with_preset(job: Job, options: SubmitOptions) -> Job:
    preset = job.cluster.k8s_preset if job.cluster and options.scheduler == "k8s" else None
    if not preset or "cluster" in map(key_of, job.overrides):
        return job
    overrides = [f"cluster={preset}", *job.overrides]
    (with_preset,) = checked_jobs(overrides, here=False, config_dir=options.config_dir, submitting=True)
    return in_suite(with_preset, job.suite, job.title) if job.suite else with_preset


def _point(
    job: Job, options: SubmitOptions, log: Log, swept: Sequence[str], repeat: int | None
) -> _SlurmPoint | _KubernetesPoint:
    spec = node_spec(job.server, job.cluster) if job.server else job.spec
    if spec is None or job.cluster is None:
        raise InputError(job.refusal)
    typed = {key_of(word) for word in job.overrides if not word.startswith("~") and word.partition("=")[2] != "null"}
    check_scheduler(job.cluster, options.scheduler, typed)
    if job.spec:
        check_memory(spec, log)
    run_id, document = begin_result(spec).id, job_document(spec, swept, repeat)
    if job.server:
        document |= server_fields(job.server, job.overrides)
    store = tracking_store(job, options)
    if options.scheduler == "k8s":
        folder = volumes.store_in_pod(job.cluster, job.store or store_root(options.store)) / run_id
        return _KubernetesPoint(job.overrides, spec, job.cluster, folder, document, store)
    script = batch_script(spec, job.cluster, document, store.root / run_id, options.after)
    anywhere = replace(job.cluster, request_segment=False)
    fallback = (
        None if job.cluster.segment else batch_script(spec, anywhere, document, store.root / run_id, options.after)
    )
    return _SlurmPoint(job.overrides, store, run_id, document, script, fallback)


def tracking_store(job: Job, options: SubmitOptions) -> Store:
    """The store on this machine that knows of the job once it is submitted."""
    if options.scheduler == "slurm":
        return store_of(job, options.store)
    # A store that was named is a path in the pods, which serves here too only if its volume is mounted here.
    named = job.store or store_root(options.store)
    mounted = [point for point in volumes.claims(job.cluster or Cluster()) if Path(point).is_dir()]
    return Store(named if named and any(map(PurePosixPath(named).is_relative_to, mounted)) else None)


def _stamped(job: dict[str, Any]) -> dict[str, Any]:
    """Queue time counts from here."""
    return job | {"submitted_unix_s": time.time()}
