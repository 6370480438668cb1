"""`harness rerun`."""

import argparse
import shlex

from harness.cli.arguments import RUN_HELP, add_job_arguments, find_run, name_and_overrides, store_and_words
from harness.cli.jobs import jobs_from
from harness.cli.output import note
from harness.cli.run import run_jobs
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.secrets import HIDDEN, Secrets
from harness.config.trust import settings_to_confirm
from harness.measure.bench import BENCH
from harness.results.record import REHEARSED, Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    add_job_arguments(parser)
    parser.add_argument(
        "--trust", action="store_true", help="apply the variables, endpoint and folders in someone else's result"
    )


def execute(arguments: argparse.Namespace) -> int:
    arguments.run, arguments.words = name_and_overrides(arguments.run, arguments.words)
    store, _ = store_and_words(arguments)
    stored = find_run(store, arguments.run)
    if stored.basis not in ("measured", REHEARSED):
        raise InputError(f"{stored.id} is {stored.basis}, and has no whole config to run. Try a recipe.")
    if stored.workload == BENCH:
        raise InputError(f"{stored.id} ran no model. Repeat it with `harness doctor --bench`.")
    if not store.ran(stored):
        _confirm(stored, arguments)
    return run_jobs(arguments, jobs_from(arguments, arguments.words, here=True, base=stored.config))


def _confirm(stored: Result, arguments: argparse.Namespace) -> None:
    """Before anything is composed, since looking for GPUs already starts a process with the job's variables."""
    if not (settings := settings_to_confirm(stored.config, {key_of(word) for word in arguments.words})):
        return
    secrets = Secrets()
    note(f"{stored.id} did not run in this store, and sets:")
    for key, value in settings.items():
        shown = HIDDEN if key.startswith("env.") and secrets.are_in(str(value), key.removeprefix("env.")) else value
        note("  " + shlex.quote(secrets.hidden(f"{key}={shown}")))
    if not getattr(arguments, "trust", False):
        raise InputError(
            "these can run code here, or send a key elsewhere. Type each that you want, or KEY=null to drop it; "
            "or pass --trust to apply them all."
        )
