"""Opens a store, and finds runs in it."""

import contextlib
from collections.abc import Sequence

from harness.api.calls import Log, PathName, folder_text
from harness.config.errors import InputError
from harness.results.record import Result
from harness.results.store import ON_KUBERNETES, SUBMITTED, Store

StoreName = Store | PathName | None  # None is $HARNESS_STORE, else ./results
PREVIOUS = "previous"
_MAX_PROBLEMS_SHOWN = 5


def store_root(store: StoreName) -> str | None:
    return str(store.root) if isinstance(store, Store) else folder_text("store", store)


def settled_store(name: StoreName) -> Store:
    """Opens the store, and first gives a result to each submitted job that Slurm says has ended without one."""
    store = Store(store_root(name))
    with contextlib.suppress(OSError):
        if any((store.root / SUBMITTED).iterdir()):
            from harness.session.submission import settle_store  # most stores never need it, and it is slow to load

            settle_store(store)
    for record in (store.root / ON_KUBERNETES).glob("*"):
        store.awaited[record.name] = "it has no result: it was submitted to Kubernetes. See `harness jobs`"
    return store


def store_and_words(words: Sequence[str], store: StoreName) -> tuple[Store, list[str]]:
    """Gives the settled store and the other words."""
    name, others = named_store(words, store)
    return settled_store(name), others


def named_store(words: Sequence[str], store: StoreName) -> tuple[StoreName, list[str]]:
    """Gives the store's name and the other words. A word `store=DIR` wins over `store`."""
    named = [word.removeprefix("store=") for word in words if word.startswith("store=")]
    others = [word for word in words if not word.startswith("store=")]
    return _unquoted(named[-1]) if named else store, others


def find_run(store: Store, word: str) -> Result:
    if word == PREVIOUS:
        return _before_latest(store)
    if not word.startswith("published-"):
        return store.find(word)
    from harness.results.reference import find_published  # it loads Hydra

    return find_published(word)


def stored_runs(store: Store, log: Log, brief: bool = False) -> list[Result]:
    listing = store.list(brief)
    for problem in listing.problems[:_MAX_PROBLEMS_SHOWN]:
        log(f"skipped {problem}")
    if len(listing.problems) > _MAX_PROBLEMS_SHOWN:
        log(f"skipped {len(listing.problems) - _MAX_PROBLEMS_SHOWN} more")
    return listing.results


def _before_latest(store: Store) -> Result:
    from harness.results.previous import NO_PREVIOUS, previous_of  # few commands need it

    latest = store.find("latest")
    if not (previous := previous_of(latest, store.list().results)):
        raise InputError(f"{latest.id} has no previous run: {NO_PREVIOUS}.")
    return previous


def _unquoted(text: str) -> str:
    """A path may come in the quotes that Hydra would want."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
