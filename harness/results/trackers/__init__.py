"""Sends results to experiment trackers through their own clients. Each is a module, and an extra, of its name."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.config.errors import InputError
from harness.config.secrets import Secrets
from harness.results.record import Result
from harness.results.shapes import checked
from harness.results.trackers.entry import Sent, entry_of

TRACKERS = ("tensorboard", "wandb", "mlflow")
_MAX_ERROR_LENGTH = 400


def send(tracker: str, results: Sequence[Result], folder: Path | None) -> dict[str, Sent]:
    """What became of each run. Without a `folder`, the client's own settings say where they go."""
    secrets = Secrets()
    entries = list({result.id: entry_of(checked(result), secrets) for result in results}.values())
    with _short_errors(tracker, secrets), contextlib.redirect_stdout(sys.stderr):
        module = importlib.import_module(f"{__name__}.{tracker}")
        if not entries:
            return {}
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        return dict(zip((entry.id for entry in entries), module.send(entries, folder), strict=True))


@contextlib.contextmanager
def _short_errors(tracker: str, secrets: Secrets) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        way_out = f"pip install 'gpu-harness[{tracker}]'"
        raise InputError(f"--format {tracker} needs the {tracker} extra ({error}): {way_out}") from None
    except Exception as error:  # each client, and each database driver below it, has errors of its own
        said = " ".join(secrets.hidden(str(error)).split())[:_MAX_ERROR_LENGTH].rstrip(".")
        raise InputError(f"{tracker}: {said or type(error).__name__}. Export again to send what is missing.") from None
