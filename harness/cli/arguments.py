"""Arguments that several commands share."""

import argparse
import os.path
import re
from collections.abc import Sequence

from harness.api import stores
from harness.api.stores import find_run as find_run
from harness.cli.garbage import kept_to_the_end
from harness.cli.output import note
from harness.config.errors import InputError
from harness.results.fields import is_detail
from harness.results.query import is_filter, key_filtered_by, ordered, select, why_none_match
from harness.results.record import Result
from harness.results.redaction import without_secrets
from harness.results.store import Store

BY_TIME = "started_at"
RUN_HELP = "a run's id or a unique part of it, `latest`, or the path of its folder or result.json"
_STORE_HELP = "the results folder; also store=DIR. Default: $HARNESS_STORE, else ./results"
_OVERRIDES_HELP = """Hydra overrides, such as:
  model=llama31_8b model.layers=8 precision=fp8cs gpus=8
  model=hf model.source=DIR_OR_HUB_ID data.path=corpus.jsonl
  train.steps=50 train.seq_len=4096 train.global_batch=64 train.recompute=full
  env.NCCL_DEBUG=INFO profile.steps=2 store=DIR label=TEXT
`--cfg job` prints the job's keys."""
_OVERRIDE = re.compile(r"\+*[\w.]+=|~[\w.]+(=|$)")


def add_job_arguments(parser: argparse.ArgumentParser, words_help: str = _OVERRIDES_HELP) -> None:
    parser.add_argument("words", nargs="*", default=[], metavar="KEY=VALUE", help=words_help)
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over values separated by commas")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the resolved config and stop")
    parser.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)  # Hydra's; always on here
    parser.add_argument(
        "-cd", "--config-dir", metavar="DIR", help="a folder of your own model/, recipe/ and other files"
    )
    parser.add_argument("--store", metavar="DIR", help=_STORE_HELP)


def add_store_arguments(parser: argparse.ArgumentParser, metavar: str, help_text: str) -> None:
    parser.add_argument("words", nargs="*", default=[], metavar=metavar, help=help_text)
    parser.add_argument("--store", metavar="DIR", help=_STORE_HELP)


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(
        parser, "FILTER", "run ids, or filters: 'model=llama*' precision=bf16,fp8cs flags!=cpu 'mfu>0.4'"
    )
    parser.add_argument("--sort", metavar="KEY", default=BY_TIME, help="any field, metric or setting")
    parser.add_argument("--published", action="store_true", help="the published results, in place of the store's")
    parser.add_argument("--reverse", action="store_true", help="largest or newest first")
    parser.add_argument("--limit", metavar="N", type=int, help="only the first N, after sorting")


def store_and_words(arguments: argparse.Namespace) -> tuple[Store, list[str]]:
    """The store, named in either way and up to date with Slurm, and the other words."""
    return stores.store_and_words(arguments.words, arguments.store)


def name_and_overrides(first: str, others: Sequence[str]) -> tuple[str, list[str]]:
    """The run or file that a command takes may also come after its overrides."""
    words = [first, *others]
    names = (at for at, word in enumerate(words) if not _OVERRIDE.match(word) or os.path.exists(word))  # noqa: PTH110
    return words.pop(next(names, 0)), words


def named_runs(store: Store, words: Sequence[str], count: int) -> list[Result]:
    return [find_run(store, word) for word in counted(words, count)]


def counted(words: Sequence[str], count: int) -> Sequence[str]:
    if len(words) != count:
        raise InputError(f"name {count} run{'s' * (count > 1)}, not {len(words)}: {RUN_HELP}.")
    return words


def stored_runs(store: Store, brief: bool = False) -> list[Result]:
    with kept_to_the_end():
        return stores.stored_runs(store, note, brief)


def selected_runs(arguments: argparse.Namespace, brief: bool = False) -> list[Result]:
    if arguments.limit is not None and arguments.limit < 0:
        raise InputError(f"--limit {arguments.limit} must be 0 or more.")
    store, words = store_and_words(arguments)
    filters = [word for word in words if is_filter(word)]
    results = [find_run(store, word) for word in words if word not in filters]
    if arguments.published:
        from harness.results.reference import published_results

        results += published_results()
    keys = [arguments.sort, *filter(None, map(key_filtered_by, filters))]
    results = results or stored_runs(store, brief and not any(map(is_detail, keys)))
    passing = select(ordered(results, arguments.sort, arguments.reverse), filters)
    if not passing:
        place = "the published results" if arguments.published else store.root
        note(f"no {'matching ' if results else ''}runs in {place}{why_none_match(results, filters)}")
    return passing[: arguments.limit]


def runs_to_share(arguments: argparse.Namespace) -> list[Result]:
    results, holders = without_secrets(selected_runs(arguments))
    if holders:
        note(f"left out what looks like a secret in {len(holders)} run(s), such as {holders[0]}. The store has it")
    return results
