"""`harness compare`."""

import argparse
import contextlib
import os.path
from collections.abc import Sequence
from typing import Any

from harness.cli.arguments import RUN_HELP, add_store_arguments, counted, find_run, store_and_words, stored_runs
from harness.cli.describe_comparison import change_text, left_out_text, print_pairing, print_precision_table
from harness.cli.output import note, print_json
from harness.config.errors import InputError
from harness.metrics.readings import Missing, split_missing
from harness.results.gate import Gate, Verdict, gated_changes, judge
from harness.results.pairing import LeftOut, Pair, Pairing, pair_up
from harness.results.query import is_filter, select, why_none_match
from harness.results.record import Result
from harness.results.shapes import checked
from harness.results.store import Store

__all__ = ["EXIT_REGRESSION", "add_arguments", "execute", "print_precision_table"]

EXIT_REGRESSION = 3
_MAX_REASONS_SHOWN = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groups = "a published row's id; repeats as RUN,RUN,RUN; or a filter such as label=nightly"
    add_store_arguments(parser, "RUN", f"the baseline A, then B. Each is {RUN_HELP};\n{groups}")
    parser.add_argument(
        "--fail-below", metavar="PERCENT", help="exit 3 if B is this much slower per GPU, beyond the noise"
    )


def execute(arguments: argparse.Namespace) -> int:
    threshold = None if arguments.fail_below is None else _share(arguments.fail_below)
    store, words = store_and_words(arguments)
    sides = [list(map(checked, _group(store, word))) for word in counted(words, 2)]
    pairing = pair_up(*sides)
    if not pairing.pairs:
        alone = _listed([left_out_text(each) for each in (*pairing.failed, *pairing.unpartnered)])
        raise InputError(f"no run of A can be paired with one of B. {alone}. Name one run on each side to see them.")
    if threshold is None:
        _print(pairing, None, sides, arguments.json)
        return 0
    gate = judge(pairing, threshold)
    if any(isinstance(verdict, Verdict) for verdict in gate.verdicts):
        _print(pairing, gate, sides, arguments.json)
    if gate.regression is None:
        way_out = " To leave a failed run out, name the others as RUN,RUN." * bool(pairing.failed)
        raise InputError(f"--fail-below cannot be checked: {_listed(gate.unchecked)}.{way_out}")
    for pair, verdict in zip(pairing.pairs, gate.verdicts, strict=True):
        if verdict == Verdict.REGRESSION:
            for name, change in gated_changes(pair.comparison).items():
                if change.is_regression(threshold):
                    fall = f"{change_text(change)} in the {name} of {pair.others[0].id}"
                    note(f"regression: {fall}, past --fail-below {arguments.fail_below}")
    return EXIT_REGRESSION if gate.regression else 0


def _share(typed: str) -> float:
    with contextlib.suppress(ValueError):
        if typed.endswith("%") and 0 <= (share := float(typed[:-1]) / 100) < 1:
            return share
    raise InputError(f"--fail-below takes a percentage under 100, such as 5%, and not {typed!r}.")


def _group(store: Store, word: str) -> list[Result]:
    if os.path.exists(word):  # noqa: PTH110 (it takes any text without raising)
        return [store.find(word)]
    if not is_filter(word):
        return list({run.id: run for run in (find_run(store, name) for name in word.split(","))}.values())
    stored = stored_runs(store)
    if not (runs := select(stored, [word])):
        raise InputError(f"no run in {store.root} has {word}{why_none_match(stored, [word])}.")
    return runs


def _listed(reasons: Sequence[str]) -> str:
    more = len(reasons) - _MAX_REASONS_SHOWN
    return "; ".join(reasons[:_MAX_REASONS_SHOWN]) + f"; and {more} more" * (more > 0)


def _print(pairing: Pairing, gate: Gate | None, sides: Sequence[Sequence[Result]], as_json: bool) -> None:
    verdicts = gate.verdicts if gate else [None] * len(pairing.pairs)
    if not as_json:
        return print_pairing(pairing, verdicts)
    pairs = [_pair_document(pair, verdict) for pair, verdict in zip(pairing.pairs, verdicts, strict=True)]

    def worst_first(place: int) -> tuple[bool, bool, float]:
        speed = pairing.pairs[place].comparison.speed
        return verdicts[place] != Verdict.REGRESSION, speed is None, speed.ratio if speed else 0

    worst = min(range(len(pairs)), key=worst_first)
    shown = pairing.pairs[worst].comparison
    warnings = [warning for pair in pairing.pairs for warning in pair.comparison.warnings]
    warnings += map(left_out_text, (*pairing.failed, *pairing.unpartnered))
    whole = {
        "warnings": list(dict.fromkeys(warnings)),
        "regression": gate.regression if gate else None,
        **{f"{name}_ids": [run.id for run in side] for name, side in zip("ab", sides, strict=True)},
        "a": shown.baseline.to_dict(),
        "b": shown.other.to_dict(),
        "pairs": pairs,
        "unpartnered": _left_out_documents(pairing.unpartnered),
        "failed": _left_out_documents(pairing.failed),
    }
    print_json({name: value for name, value in pairs[worst].items() if name != "verdict"} | whole)


def _pair_document(pair: Pair, verdict: Verdict | Missing | None) -> dict[str, Any]:
    comparison = pair.comparison
    figures, missing = split_missing(comparison.figures)
    decided = isinstance(verdict, Verdict)
    return {
        "metrics": figures,
        "missing": missing | ({"verdict": verdict.reason} if isinstance(verdict, Missing) else {}),
        "differences": comparison.differences,
        "changes": {name: vars(change) for name, change in comparison.changes.items()},
        "warnings": comparison.warnings,
        "regression": verdict == Verdict.REGRESSION if decided else None,
        "verdict": verdict if decided else None,
        "per_gpu": comparison.per_gpu,
        "other_work": comparison.other_work,
        "unknown": comparison.unknown,
        "a_ids": [run.id for run in pair.baselines],
        "b_ids": [run.id for run in pair.others],
    }


def _left_out_documents(left_out: Sequence[LeftOut]) -> list[dict[str, str]]:
    return [{"id": run.id, "side": each.side.lower(), "reason": each.reason} for each in left_out for run in each.runs]
