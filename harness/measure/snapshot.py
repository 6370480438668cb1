"""Saves torch's allocator snapshot: which tensors hold the GPU's memory, and which line made each."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from harness.measure.device import is_out_of_memory
from harness.results.profile_files import snapshot_name

_LAST_EVENTS = 100_000  # more make a file that PyTorch's viewer hardly opens


@contextlib.contextmanager
def recording_allocations(folder: Path | None, rank: int, chosen: bool) -> Iterator[Callable[[], None]]:
    """Gives the function that ends the recording, which slows each allocation and so must end before the window.

    A `chosen` rank saves its snapshot then. Any rank saves one if it runs out of memory, then or later.
    """
    if folder is None:
        yield lambda: None
        return

    def end() -> None:
        if chosen:
            _save(folder / snapshot_name(rank))
        torch.cuda.memory._record_memory_history(enabled=None)

    torch.cuda.memory._record_memory_history(stacks="python", max_entries=_LAST_EVENTS)
    try:
        yield end
    except Exception as error:
        if is_out_of_memory(error):
            _save(folder / snapshot_name(rank, out_of_memory=True))
        raise


def _save(path: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")  # another rank's failure may end this one meanwhile
    try:
        torch.cuda.memory._dump_snapshot(str(partial))
        partial.replace(path)
    except OSError as error:  # the run's own result matters more
        partial.unlink(missing_ok=True)
        print(f"cannot save {path}: {error.strerror}")
