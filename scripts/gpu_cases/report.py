"""The report and the archive in --out. Each is replaced whole, so both are valid at any moment."""

import json
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpu_cases.framework import Node
from harness.config.errors import InputError

REPORT, ARCHIVE = "report.json", "results.tar.gz"
_REHEARSED = "Rehearsed on the null GPU, where no kernel runs. It holds no speed, loss or power."


class Report:
    def __init__(self, out: Path, work: Path, node: Node, names: Iterable[str]) -> None:
        """`work` is an empty folder, which comes to hold the archive's contents."""
        self.path, self._out, self._work = out / REPORT, out, work
        mode = "rehearsed" if node.null_gpu else "gpu" if node.gpu else "cpu"
        self._head: dict[str, Any] = {"mode": mode, "gpu": node.gpu, "gpus": node.gpus}
        self.cases: dict[str, Any] = {name: {"status": "pending"} for name in names}
        self.warmups: dict[str, Any] = {}
        try:
            self._load()
            self._head |= {"note": _REHEARSED} if node.null_gpu else {}
            self.save()
        except (OSError, ValueError, LookupError, TypeError, EOFError, tarfile.TarError) as error:
            raise InputError(f"cannot use {out}: {error}") from None

    def keep(self, folder: Path) -> None:
        """Moves the folder of a task that has ended into the archive, in place of an earlier one."""
        shutil.rmtree(self._work / folder.name, ignore_errors=True)
        folder.rename(self._work / folder.name)

    def save(self) -> None:
        partial = self._out / ".partial"
        with tarfile.open(partial, "w:gz", compresslevel=3) as archive:
            for folder in sorted(self._work.iterdir()):
                archive.add(folder, folder.name)
        partial.replace(self._out / ARCHIVE)
        partial.write_text(json.dumps(self._head | {"cases": self.cases, "warmups": self.warmups}, indent=2) + "\n")
        partial.replace(self.path)

    def _load(self) -> None:
        self._out.mkdir(parents=True, exist_ok=True)
        if self.path.exists():
            earlier = json.loads(self.path.read_text())
            if {name: earlier[name] for name in self._head} != self._head:
                raise InputError(f"{self._out} holds the report of another machine or mode. Choose another --out.")
            self.cases |= earlier["cases"]
            self.warmups |= earlier.get("warmups", {})
        if (self._out / ARCHIVE).exists():
            with tarfile.open(self._out / ARCHIVE) as archive:
                archive.extractall(self._work, filter="data")
