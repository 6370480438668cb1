"""A folder of events for each run: scalars, the settings as hyperparameters, and the tags as text."""

import json
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from harness.config.errors import InputError
from harness.results.trackers.entry import Entry, Sent

_EVENTS = "events.out.tfevents.harness.{key}.{digest}"
_MAX_FOLDER_LENGTH = 255


def send(entries: Sequence[Entry], folder: Path | None) -> Iterator[Sent]:
    if folder is None:
        raise InputError("--format tensorboard needs --out DIR, the folder for `tensorboard --logdir`.")
    written: dict[str, list[Path]] = {}
    for path in folder.glob("*/" + _EVENTS.format(key="*", digest="*")):
        written.setdefault(path.name.split(".")[-2], []).append(path)
    for entry in entries:
        path = folder / entry.name[:_MAX_FOLDER_LENGTH] / _EVENTS.format(key=entry.key, digest=entry.digest())
        earlier = written.get(entry.key, [])
        if path not in earlier:
            _write(entry, path)
        for stale in set(earlier) - {path}:
            stale.unlink()
        yield Sent.SAME if path in earlier else Sent.UPDATED if earlier else Sent.NEW


def _write(entry: Entry, path: Path) -> None:
    """The file gets its name once it is whole, so a name that exists means a run that was sent."""
    path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        writer = EventFileWriter(scratch)
        for step, summary in _summaries(entry):
            writer.add_event(Event(wall_time=entry.started_unix_s, step=step, summary=summary))
        writer.close()
        (events,) = Path(scratch).iterdir()
        partial = path.with_name(".partial")  # TensorBoard reads any file that has "tfevents" in its name
        partial.write_bytes(events.read_bytes())
    partial.replace(path)


def _summaries(entry: Entry) -> Iterator[tuple[int, Summary]]:
    yield 0, hparams_pb(entry.settings | entry.tags, entry.name, entry.started_unix_s)
    # The text is read as Markdown, in which an indented block stays as it is.
    yield 0, text_pb("run", textwrap.indent(json.dumps(entry.tags, indent=1, ensure_ascii=False), "    "))
    yield from ((0, scalar_pb(name, value)) for name, value in entry.figures.items())
    yield from ((step, scalar_pb("loss", loss)) for step, loss in entry.losses.items())
