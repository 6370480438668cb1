"""A Weights & Biases run for each result, offline in a folder or as the client's own settings say."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import wandb

from harness.config.errors import InputError
from harness.results.trackers.entry import PROJECT, Entry, Sent

_DIGEST = "harness_digest"  # written last: in the summary, and as a file beside an offline run
_MAX_TAG_LENGTH = 64


def send(entries: Sequence[Entry], folder: Path | None) -> Iterator[Sent]:
    settings = _settings(folder)
    try:
        chosen = wandb.setup(settings).settings
        if chosen.mode == "disabled":
            raise InputError("wandb is disabled, so it would drop the runs. Run `wandb enabled`, or give --out DIR.")
        settings.project = chosen.project or PROJECT
        for entry in entries:
            if chosen.mode in ("offline", "dryrun"):
                yield _keep_offline(entry, settings, Path(chosen.wandb_dir))
            else:
                with _start(entry, settings, resume=True) as run:
                    sent = _fill(run, entry)
                yield sent
    finally:
        wandb.teardown()


def _settings(folder: Path | None) -> wandb.Settings:
    """By default the client describes this process, its host and its repository, none of which ran the benchmark."""
    settings = wandb.Settings(
        force=True,  # without a login it must fail, and not go on offline
        console="off", silent=True, save_code=False, disable_code=True, disable_git=True, sagemaker_disable=True,
        x_disable_meta=True, x_disable_stats=True, x_disable_machine_info=True, x_save_requirements=False,
    )  # fmt: skip
    if folder:
        if not os.access(folder, os.R_OK | os.W_OK):  # the client would turn to a temporary folder
            raise InputError(f"--out: cannot write in {folder}.")
        settings.mode, settings.root_dir = "offline", str(folder)
    return settings


def _keep_offline(entry: Entry, settings: wandb.Settings, runs: Path) -> Sent:
    """An offline run cannot be resumed, so a changed or half-written one is replaced. It keeps its id."""
    earlier = list(runs.glob(f"offline-run-*-{entry.key}*"))
    if any((each / f"{_DIGEST}.{entry.digest()}").exists() for each in earlier):
        return Sent.SAME
    for each in earlier:
        shutil.rmtree(each)
    with _start(entry, settings, resume=False) as run:
        _fill(run, entry)
        written = Path(run.settings.sync_dir)
    (written / f"{_DIGEST}.{entry.digest()}").touch()
    return Sent.UPDATED if earlier else Sent.NEW


def _start(entry: Entry, settings: wandb.Settings, resume: bool) -> wandb.Run:
    tags = [mark[:_MAX_TAG_LENGTH] for mark in entry.marks]
    return wandb.init(id=entry.key, name=entry.name, tags=tags, resume="allow" if resume else None, settings=settings)


def _fill(run: wandb.Run, entry: Entry) -> Sent:
    if run.resumed and run.summary.get(_DIGEST) == entry.digest():
        return Sent.SAME
    dropped_label = {"label": None} if "label" in run.config else {}
    run.config.update(dropped_label | entry.settings | entry.tags, allow_val_change=True)
    first_new_step = run.step if run.resumed else 0
    for step, loss in entry.losses.items():
        if step >= first_new_step:
            run.log({"loss": loss}, step=step, commit=True)
    run.summary.update(entry.figures | {_DIGEST: entry.digest()})
    return Sent.UPDATED if run.resumed else Sent.NEW
