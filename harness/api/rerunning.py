"""Decides whether a stored result's config may be run again."""

import shlex
from collections.abc import Sequence

from harness.api.calls import Log
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.secrets import HIDDEN, Secrets
from harness.config.trust import settings_to_confirm
from harness.config.workloads import BENCH
from harness.results.record import REHEARSED, Result
from harness.results.store import Store


def check_rerun(stored: Result, store: Store, overrides: Sequence[str], trust: bool, log: Log) -> None:
    """Call it before anything is composed, since looking for GPUs already starts a process with the job's variables."""
    if stored.basis not in ("measured", REHEARSED):
        raise InputError(f"{stored.id} is {stored.basis}, and has no whole config to run. Try a recipe.")
    if stored.workload == BENCH:
        raise InputError(f"{stored.id} ran no model. Repeat it with `harness doctor --bench`.")
    if store.ran(stored) or not (settings := settings_to_confirm(stored.config, set(map(key_of, overrides)))):
        return
    secrets = Secrets()
    log(f"{stored.id} did not run in this store, and sets:")
    for key, value in settings.items():
        shown = HIDDEN if key.startswith("env.") and secrets.are_in(str(value), key.removeprefix("env.")) else value
        log("  " + shlex.quote(secrets.hidden(f"{key}={shown}")))
    if not trust:
        raise InputError(
            "these can run code here, or send a key or a file elsewhere. "
            "Type each that you want, or KEY=null to drop it; or pass --trust to apply them all."
        )
