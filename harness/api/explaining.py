"""Says why a run is slow."""

from harness.api.calls import PathName, path_text
from harness.api.stores import StoreName, find_run, settled_store
from harness.config.errors import InputError
from harness.diagnosis.explanation import Explanation, explanation_of
from harness.results.compare import FINISHED
from harness.results.record import Result
from harness.results.shapes import checked


def explain(run: Result | PathName, other: Result | PathName | None = None, *, store: StoreName = None) -> Explanation:
    """Ranks the likely causes of `run`'s speed, as `harness explain` does. With `other` it adds their difference."""
    return explanation_of(_timed(run, store), None if other is None else _timed(other, store))


def _timed(run: Result | PathName, store: StoreName) -> Result:
    result = checked(run if isinstance(run, Result) else find_run(settled_store(store), path_text("a run", run)))
    if result.status not in FINISHED:
        raise InputError(f"{result.id} has no speed to explain, as it ended as {result.status}: {result.error}")
    if result.basis not in ("measured", "imported", "published"):
        raise InputError(f"{result.id} is {result.basis}, and nothing in it was timed. Explain a run or an import.")
    return result
