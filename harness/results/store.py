"""One folder a run, safe for many jobs on a shared filesystem.

There is no index and no lock, because network filesystems get locks wrong. Each file has one writer, and
result.json appears last, by rename, so a reader sees a whole result or none.
"""

import contextlib
import csv
import io
import json
import operator
import os
import shutil
import threading
from collections.abc import Iterator, Mapping, MutableSequence, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.config.errors import InputError, suggestion
from harness.config.paths import check_folder
from harness.results import fast_json
from harness.results.record import Result, UnreadableResult

RESULT_FILE, LOG_FILE = "result.json", "run.log"
SUBMITTED = ".submitted"  # a folder with one file for each run that a scheduler has not been seen to finish
ON_KUBERNETES = ".kubernetes"  # a folder with one record for each run that was submitted to Kubernetes
MAX_RESULT_MIB = 64
_STARTED = operator.attrgetter("started_at")


def write_whole(path: Path, text: str, replace: bool = True, keep_mode: bool = False) -> None:
    """Afterwards the file holds all of `text`, or is as it was. Without `replace`, a file that exists is kept."""
    if path.exists() and not path.is_file():  # a pipe or a device, which a rename would replace
        path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
        return
    path = path.resolve()
    temporary = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    try:
        with temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if keep_mode:
                with contextlib.suppress(OSError):  # a bucket has no modes
                    shutil.copymode(path, temporary)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if replace or not _linked(temporary, path):
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _linked(source: Path, path: Path) -> bool:
    """Whether `path` exists now. The file server decides a link, so a client's stale view cannot lose a file."""
    try:
        path.hardlink_to(source)
    except OSError as error:  # a bucket has no links
        return isinstance(error, FileExistsError) or path.exists()
    return True


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def write(self, name: str, text: str) -> None:
        write_whole(self.path / name, text)

    def write_series(self, name: str, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, columns)
        writer.writeheader()
        writer.writerows(rows)
        self.write(name, text.getvalue())

    def publish(self, result: Result, replace: bool = True) -> None:
        write_whole(self.path / RESULT_FILE, json.dumps(result.to_dict(), allow_nan=False) + "\n", replace)


@dataclass(frozen=True)
class Listing:
    results: list[Result]  # oldest first
    problems: list[str]  # one for each folder that holds no readable result


class Store:
    def __init__(self, root: str | Path | None = None) -> None:
        folder = str(root or os.environ.get("HARNESS_STORE") or "results")
        check_folder("store" if root else "HARNESS_STORE", folder)
        self.root = Path(folder).expanduser().absolute()
        self.awaited: dict[str, str] = {}  # why a run has no result yet, where that is known

    def create(self, run_id: str) -> RunFolder:
        try:
            (self.root / run_id).mkdir(parents=True)
        except OSError as error:
            raise InputError(f"store: cannot make a folder in {self.root}: {error.strerror}.") from None
        return RunFolder(self.root / run_id)

    def list(self, brief: bool = False) -> Listing:
        """`brief` results are for filters and tables, and must not be changed or stored."""
        problems: list[str] = []
        results = self._read(self._names(), problems)
        return Listing(sorted(_abridged(results) if brief else results, key=_STARTED), problems)

    def find(self, reference: str) -> Result:
        """By id, by a part of one that is unique, by `latest`, or by the path of a run's folder or result file."""
        names = self._names() if reference == "latest" else ()
        if reference not in names and (newest := max(self._read(names[::-1], []), key=_STARTED, default=None)):
            return newest
        path = self.locate(reference)
        try:
            return read_result(path)
        except UnreadableResult as error:
            raise InputError(f"cannot read {path}: {self.awaited.get(path.parent.name, error)}.") from None

    def locate(self, reference: str) -> Path:
        """Where the result of a run is or will be, by its id, a unique part of that, or a path."""
        if not reference:  # an unset shell variable, which would be a part of every id
            raise InputError("a run's name is empty.")
        names = self._names()
        if reference in names:
            return self.root / reference / RESULT_FILE
        if os.path.exists(reference):  # noqa: PTH110 (it takes any text without raising)
            return Path(reference) / RESULT_FILE if Path(reference).is_dir() else Path(reference)
        matches = [name for name in names if reference in name]
        if len(matches) > 1:
            raise InputError(f"{reference!r} matches {len(matches)} runs, such as {matches[0]} and {matches[-1]}.")
        if not matches:
            hint = (
                suggestion(reference, names[-50:], "`harness list` shows the runs.") if names else "The store is empty."
            )
            raise InputError(f"no run {reference!r} in {self.root}. {hint}")
        return self.root / matches[0] / RESULT_FILE

    def folders(self) -> Sequence[Path]:
        """Each run's, whether it has a result or not."""
        return [self.root / name for name in self._names()]

    def ran(self, result: Result) -> bool:
        """Whether it is the store's own run. An import leaves a result and a config; a run leaves its log too."""
        folder = self.root / result.id
        try:
            logged = any((folder / name).exists() for name in (LOG_FILE, "job.json", "ranks.json"))
            return logged and folder.parent == self.root and read_result(folder / RESULT_FILE) == result
        except (OSError, ValueError, UnreadableResult):
            return False

    def _read(self, names: Sequence[str], problems: MutableSequence[str]) -> Iterator[Result]:
        for name in names:
            try:
                yield read_result(f"{self.root}/{name}/{RESULT_FILE}")
            except UnreadableResult as error:
                problems.append(f"{name}: {self.awaited.get(name, error)}")

    def _names(self) -> Sequence[str]:
        try:
            with os.scandir(self.root) as entries:
                return sorted(entry.name for entry in entries if entry.is_dir() and not entry.name.startswith("."))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise InputError(f"store: cannot read {self.root}: {error.strerror}.") from None


def _abridged(results: Iterator[Result]) -> Iterator[Result]:
    """Holding thousands of whole results is a quarter of a listing's time. Most of a config is as in the run before."""
    before: dict[str, Any] = {}
    for result in results:
        result.findings = result.missing = result.method = result.system = {}
        for name, section in result.config.items():
            if type(section) is dict and section == before.get(name):
                result.config[name] = before[name]
        before = result.config
        yield result


def read_result(path: str | Path) -> Result:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (Path objects cost a third of a large listing)
            if os.fstat(file.fileno()).st_size > MAX_RESULT_MIB << 20:
                raise UnreadableResult(f"it is larger than the limit of {MAX_RESULT_MIB} MiB")
            raw = file.read()
        return Result.from_dict(fast_json.loads(raw))
    except FileNotFoundError:
        raise UnreadableResult("it has no result: the job is queued, still running, or was killed") from None
    except OSError as error:
        raise UnreadableResult(error.strerror) from None
    except (ValueError, RecursionError):
        raise UnreadableResult("its JSON is damaged") from None
