"""An MLflow run for each result, in a folder's SQLite database or wherever the client's own settings say."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from harness.config.errors import InputError
from harness.results.trackers.entry import PROJECT, Entry, Sent

_KEY, _DIGEST = "harness_key", "harness_digest"  # the digest is set last, so a run without one is half-written
_STATUSES = {"ok": "FINISHED", "interrupted": "KILLED"}
_MAX_TEXT_LENGTH = 5000  # below the limits on a parameter and on a tag


def send(entries: Sequence[Entry], folder: Path | None) -> Iterator[Sent]:
    if folder and re.search(r"\?|%[0-9A-Fa-f]{2}", str(folder)):  # MLflow and SQLAlchemy would decode it differently
        raise InputError(f"--out: MLflow reads {folder} as a URL. Choose a folder without ? or %.")
    client = MlflowClient(f"sqlite:///{folder / 'mlflow.db'}" if folder else None)
    experiment = _experiment(client, folder)
    for entry in entries:
        earlier = client.search_runs([experiment], f"tags.{_KEY} = '{entry.key}'")
        digest = entry.digest(with_tags=False)
        if same := next((run for run in earlier if run.data.tags.get(_DIGEST) == digest), None):
            yield _retag(client, same, entry)
            continue
        for run in earlier:  # parameters cannot be changed; `mlflow runs restore` brings a deleted run back
            client.delete_run(run.info.run_id)
        client.set_tag(_create(client, experiment, entry), _DIGEST, digest)
        yield Sent.UPDATED if earlier else Sent.NEW


def _experiment(client: MlflowClient, folder: Path | None) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return chosen
    if found := client.get_experiment_by_name(name or PROJECT):
        return found.experiment_id
    return client.create_experiment(name or PROJECT, (folder / "artifacts").as_uri() if folder else None)


def _tags(entry: Entry) -> dict[str, str]:
    return {name: text[:_MAX_TEXT_LENGTH] for name, text in entry.tags.items()} | {_KEY: entry.key}


def _create(client: MlflowClient, experiment: str, entry: Entry) -> str:
    at_ms = int(entry.started_unix_s * 1000)
    run_id = client.create_run(experiment, at_ms, _tags(entry), entry.name).info.run_id
    metrics = [Metric(name, value, at_ms, 0) for name, value in entry.figures.items()]
    metrics += [Metric("loss", loss, at_ms, step) for step, loss in entry.losses.items()]
    settings = [Param(name, str(value)[:_MAX_TEXT_LENGTH]) for name, value in entry.settings.items()]
    client.log_batch(run_id, metrics, settings, synchronous=True)  # the client splits it to fit the server's limits
    # Without an end, MLflow would count the time until the export as the run's duration.
    seconds = entry.figures.get("wall_s") or entry.figures.get("window_s") or 0
    client.set_terminated(run_id, _STATUSES.get(entry.status, "FAILED"), at_ms + int(seconds * 1000))
    return run_id


def _retag(client: MlflowClient, run: Run, entry: Entry) -> Sent:
    changed = [RunTag(name, text) for name, text in _tags(entry).items() if run.data.tags.get(name) != text]
    if changed:
        client.log_batch(run.info.run_id, tags=changed, synchronous=True)
    if unlabelled := "label" in run.data.tags and "label" not in entry.tags:
        client.delete_tag(run.info.run_id, "label")
    return Sent.UPDATED if changed or unlabelled else Sent.SAME
