"""`harness submit slurm` and `harness submit k8s`."""

import argparse
import time
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from harness.cli.arguments import add_job_arguments
from harness.cli.jobs import check_bench_overrides, check_memory, jobs_from, print_configs
from harness.cli.main import EXIT_BAD_INPUT
from harness.cli.output import note, print_json, write
from harness.config.cluster import Cluster, allocate, check_scheduler
from harness.config.compose import Job
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.spec import Spec
from harness.launch.kubernetes import kubectl, volumes
from harness.launch.kubernetes.manifests import manifests
from harness.launch.kubernetes.pod import NO_IMAGE
from harness.launch.kubernetes.text import to_yaml
from harness.launch.sbatch import batch_script
from harness.launch.slurm import UnknownSegmentOptionError, require_sbatch
from harness.results.store import Store
from harness.session.job import begin_result
from harness.session.submission import job_document, submit


@dataclass(frozen=True)
class _SlurmPoint:
    overrides: tuple[str, ...]
    store: Store
    run_id: str
    job: dict[str, Any]
    script: str
    script_without_segment: str | None  # unless the user chose the segment

    def send(self, arguments: argparse.Namespace) -> dict[str, Any]:
        document = {"job_id": None, "id": None, "folder": None, "script": self.script, "config": self.job["config"]}
        if arguments.dry_run:
            said = self.script
        else:
            try:
                job_id = submit(self.store, self.run_id, _stamped(self.job), self.script)
            except UnknownSegmentOptionError:
                if self.script_without_segment is None:
                    raise
                note("This sbatch has no --segment, so the job's nodes may lie in several racks.")
                return replace(self, script=self.script_without_segment, script_without_segment=None).send(arguments)
            folder = self.store.root / self.run_id
            document |= {"job_id": job_id, "id": self.run_id, "folder": str(folder)}
            said = f"Slurm job {job_id} is run {self.run_id}\n"
            note(f"run folder: {folder}")
        if not arguments.json:
            write(said)
        return document


@dataclass(frozen=True)
class _KubernetesPoint:
    overrides: tuple[str, ...]
    spec: Spec
    cluster: Cluster
    folder: PurePosixPath  # as the pods see it
    job: dict[str, Any]

    def send(self, arguments: argparse.Namespace) -> dict[str, Any]:
        spec, cluster = self.spec, self.cluster
        objects = manifests(spec, cluster, self.job if arguments.dry_run else _stamped(self.job), self.folder)
        said = to_yaml(objects)
        document = {"job_id": None, "namespace": cluster.namespace, "id": self.folder.name, "folder": str(self.folder)}
        if not arguments.dry_run:
            if not cluster.container:
                raise InputError("set cluster.container to an image that has the harness, built from containers/.")
            spans_nodes = spec.device == "cuda" and allocate(spec, cluster).nodes > 1  # CPU pods may share one
            shared = volumes.written_claims(spec, cluster, self.folder) if spans_nodes else set()
            kubectl.check_claims(cluster, set(volumes.claims(cluster).values()), shared)
            kind, name = objects[0]["kind"], objects[0]["metadata"]["name"]
            document |= {"job_id": name, "namespace": kubectl.create(cluster, objects)}
            said = f"{kind} {name} in {document['namespace']} is run {self.folder.name}\n"
            note(f"run folder, in the pods: {self.folder}")
        elif not cluster.container:
            note(f"cluster.container is not set, so the image is written as {NO_IMAGE}.")
        if not arguments.json:
            write(said)
        return document | {"manifests": objects, "config": self.job["config"]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scheduler", choices=["slurm", "k8s"])
    add_job_arguments(parser)
    parser.add_argument("--dry-run", action="store_true", help="print each script or manifest and submit nothing")
    parser.add_argument("--bench", action="store_true", help="submit `harness doctor --bench` in place of a run")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.bench:
        check_bench_overrides(arguments.words)
    jobs = jobs_from(arguments, arguments.words, here=False, submitting=True)
    if arguments.cfg:
        return print_configs(arguments, jobs)
    points, refusals = [], []
    for job in jobs:
        try:
            job = _with_preset(job, arguments)
            points += [_point(job, arguments) for _ in range(job.repeats)]
        except InputError as error:
            refusals.append((job.overrides, error))
    if points and not arguments.dry_run:
        (require_sbatch if arguments.scheduler == "slurm" else kubectl.require_kubectl)()

    documents = []
    for point in points:
        try:
            documents.append(point.send(arguments))
        except InputError as error:
            refusals.append((point.overrides, error))
    if not documents:
        raise refusals[0][1]
    for overrides, refusal in refusals:
        note(f"error: {' '.join(overrides)}: {refusal}")
    if arguments.json:
        print_json(documents if arguments.multirun or len(points) > 1 else documents[0])
    return EXIT_BAD_INPUT if refusals else 0


def _with_preset(job: Job, arguments: argparse.Namespace) -> Job:
    preset = job.cluster.k8s_preset if job.cluster and arguments.scheduler == "k8s" else None
    if not preset or "cluster" in map(key_of, job.overrides):
        return job
    return jobs_from(arguments, [f"cluster={preset}", *job.overrides], here=False, submitting=True)[0]


def _point(job: Job, arguments: argparse.Namespace) -> _SlurmPoint | _KubernetesPoint:
    if job.spec is None or job.cluster is None:
        raise InputError(job.refusal)
    typed = {key_of(word) for word in job.overrides if not word.startswith("~") and word.partition("=")[2] != "null"}
    check_scheduler(job.cluster, arguments.scheduler, typed)
    if not arguments.bench:
        check_memory(job.spec)
    run_id, document = begin_result(job.spec, arguments.bench).id, job_document(job.spec, arguments.bench)
    if arguments.scheduler == "k8s":
        folder = volumes.store_in_pod(job.cluster, job.store or arguments.store) / run_id
        return _KubernetesPoint(job.overrides, job.spec, job.cluster, folder, document)
    store = Store(job.store or arguments.store)
    script = batch_script(job.spec, job.cluster, document, store.root / run_id)
    anywhere = replace(job.cluster, request_segment=False)
    fallback = None if job.cluster.segment else batch_script(job.spec, anywhere, document, store.root / run_id)
    return _SlurmPoint(job.overrides, store, run_id, document, script, fallback)


def _stamped(job: dict[str, Any]) -> dict[str, Any]:
    """Queue time counts from here."""
    return job | {"submitted_unix_s": time.time()}
