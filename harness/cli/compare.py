"""`harness compare`."""

import argparse

from harness.api.comparing import compare_runs, left_out_text
from harness.cli.arguments import RUN_HELP, add_store_arguments, counted, store_and_words
from harness.cli.describe_comparison import change_text, print_pairing, print_precision_table
from harness.cli.garbage import kept_to_the_end
from harness.cli.main import EXIT_REGRESSION as EXIT_REGRESSION
from harness.cli.output import note, print_json
from harness.results.gate import Verdict

__all__ = ["EXIT_REGRESSION", "add_arguments", "execute", "print_precision_table"]

_FAIL_BELOW_HELP = """exit 3 if B is this much slower per GPU, beyond the noise; or this much worse in a metric,
as in ttft_ms.p99=10%% or peak_memory_bytes=5%%. May be repeated"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groups = "a published row's id; repeats as RUN,RUN,RUN; or a filter such as label=nightly"
    previous = "A may be `previous`: for each job of B, the last earlier run of the same work"
    add_store_arguments(parser, "RUN", f"the baseline A, then B. Each is {RUN_HELP};\n{groups}.\n{previous}")
    parser.add_argument("--fail-below", metavar="[METRIC=]PERCENT", action="append", help=_FAIL_BELOW_HELP)


def execute(arguments: argparse.Namespace) -> int:
    store, words = store_and_words(arguments)
    a, b = counted(words, 2)
    with kept_to_the_end():
        compared = compare_runs(a, b, arguments.fail_below, store, note)
    if compared.gate is None or any(isinstance(check.verdict, Verdict) for own in compared.checks for check in own):
        if arguments.json:
            print_json(compared.to_dict())
        else:
            print_pairing(compared.pairing, compared.verdicts, compared.checks)
    compared.refuse_if_undecided()
    if compared.gate:
        alone = [left_out_text(each) for each in compared.pairing.unpartnered if each.side == "B"]
        for reason in (*compared.gate.unchecked, *alone):
            note(f"not checked: {reason}")
    limits = arguments.fail_below if isinstance(arguments.fail_below, str) else ",".join(arguments.fail_below or ())
    for pair, name, change in compared.regressions():
        fall = f"{change_text(change)} in the {name} of {pair.others[0].id}"
        note(f"regression: {fall}, past --fail-below {limits}")
    return EXIT_REGRESSION if compared.regression else 0
