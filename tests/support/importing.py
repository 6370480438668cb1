"""Reads text as `harness import` does, without a store."""

from harness.config.declared import Declared
from harness.results.importers.detect import read_results


def read(folder, content, *overrides, warnings=None):
    (folder / "input").write_bytes(content if isinstance(content, bytes) else content.encode())
    heard = [] if warnings is None else warnings
    results = [each.result for each in read_results(folder / "input", Declared.parse(overrides), heard.append)]
    assert warnings is not None or not heard
    return results
