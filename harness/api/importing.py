"""Stores the results in another tool's log or result file, or in our own export."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.api.calls import Log, PathName, check_overrides, folder_text, path_text, silent
from harness.api.stores import StoreName, store_and_words
from harness.config.declared import KEYS, Declared
from harness.config.declared_finetuning import FINETUNE_KEYS
from harness.results.importers.detect import read_results
from harness.results.importers.keep import Kept, keep
from harness.results.record import Result

_MAX_FINDINGS = 10


@dataclass(frozen=True)
class ImportedFile:
    kept: list[tuple[Result, Kept]]
    read_now: list[Result]  # those that were read from a log, and not copied from an export
    left_out: list[str]

    @property
    def results(self) -> list[Result]:
        return [result for result, _ in self.kept]

    def notes(self, with_findings: bool = True) -> Iterator[str]:
        """Says what was stored, what was left out, and which overrides would fill in what is unknown."""
        for outcome in Kept:
            if ids := [result.id for result, each in self.kept if each is outcome]:
                yield f"{outcome}: {', '.join(ids) if len(ids) <= 3 else f'{len(ids):,} runs'}"
        findings = dict.fromkeys(f"{flag}: {text}" for run in self.read_now for flag, text in run.findings.items())
        for warning in (*list(findings)[: _MAX_FINDINGS if with_findings else 0], *self.left_out):
            yield f"warning: {warning}"
        reasons = [reason for run in self.read_now for reason in run.missing.values() if reason.startswith("set ")]
        words = dict.fromkeys(word.strip(",:;") for reason in reasons for word in reason.split())
        if keys := [word for word in words if word in KEYS | FINETUNE_KEYS]:
            yield f"to fill in what is unknown, import it again and add: {' '.join(f'{key}=...' for key in keys)}"


def import_results(
    file: PathName, *overrides: str, store: StoreName = None, config_dir: PathName | None = None, log: Log = silent
) -> list[Result]:
    """Stores each result in a file once, as `harness import` does. The overrides state what the file does not."""
    imported = import_file(file, overrides, store, config_dir)
    for line in imported.notes():
        log(line)
    return imported.results


def import_file(file: PathName, words: Sequence[str], store: StoreName, config_dir: PathName | None) -> ImportedFile:
    check_overrides(words)
    path, left_out = Path(path_text("file", file)).expanduser(), list[str]()
    opened, overrides = store_and_words(words, store)
    found = read_results(path, Declared.parse(overrides, folder_text("config_dir", config_dir)), left_out.append)
    kept = [keep(opened, imported.result, imported.replaces) for imported in found]
    read_now = [result for (result, _), imported in zip(kept, found, strict=True) if imported.replaces]
    return ImportedFile(kept, read_now, left_out)
