"""An explanation as text for people."""

from collections.abc import Callable

from harness.cli.output import print_pairs, print_table, write
from harness.diagnosis.cause import Cause
from harness.diagnosis.difference import PART_TITLES, Difference
from harness.diagnosis.explanation import Explanation
from harness.results.breakdowns import times_like
from harness.results.table import UNKNOWN, any_value, number, printable

_MAX_SETTINGS = 12
_NOTHING_TO_DIVIDE = "The runs have no steps of one kind to set against each other."


def print_explanation(explanation: Explanation) -> None:
    write(f"{printable(explanation.id)}: {printable(explanation.job)}\n{printable(explanation.summary)}\n")
    for place, cause in enumerate(explanation.causes, 1):
        write(f"\n{place}. {cause.title}: {_cost(cause)}\n")
        print_pairs([("evidence", cause.evidence), ("what to try", cause.remedy)])
    if explanation.parts:
        _print_parts(explanation)
    if explanation.difference:
        _print_difference(explanation.difference)
    write("\n" * bool(explanation.notes) + "".join(f"{printable(note)}\n" for note in explanation.notes))


def _cost(cause: Cause) -> str:
    if cause.cost_share is None:
        return "cost unknown"
    share = f"{cause.cost_share:.0%} of the step"
    return f"at most {share}" if cause.cost_basis == "at most" else f"{share} ({cause.cost_basis})"


def _cell_like(step_s: float) -> Callable[[float | None], str]:
    time = times_like(step_s)
    return lambda seconds: UNKNOWN if seconds is None else time(seconds)


def _print_parts(explanation: Explanation) -> None:
    profiled_s = sum(part.measured_s or 0 for part in explanation.parts) or None
    cell = _cell_like(profiled_s or explanation.step_s or explanation.planned_step_s or 1)
    rows = [[PART_TITLES[part.part], cell(part.measured_s), cell(part.planned_s)] for part in explanation.parts]
    rows += [["profiled step", cell(profiled_s), cell(None)]] * bool(profiled_s)
    rows += [["step", cell(explanation.step_s), cell(explanation.planned_step_s)]] * bool(explanation.step_s)
    table = [["", "measured", "planned"], *rows]
    write("\n")
    print_table(table if explanation.planned_step_s else [row[:2] for row in table])


def _print_difference(difference: Difference) -> None:
    ours, theirs = difference.run_step_s, difference.other_step_s
    write(f"\nThis run (B) against {printable(difference.other)} (A)\n")
    if ours and theirs:
        kind = "profiled step" if difference.basis == "profiles" else "step"
        scaled = ", for as many tokens a GPU" * (difference.other_scale != 1)
        write(f"This run's {kind} takes {ours / theirs:.2f} times as long{scaled}.\n")
        cell = _cell_like(max(ours, theirs))
        share = number("{:z.0%}")
        rows = [[PART_TITLES[p.part], cell(p.run_s), cell(p.other_s), share(p.share)] for p in difference.parts]
        print_table([["", "this run", "the other", "of the difference"], *rows])
        write("With a profile of each, the rest would be divided too.\n" * (difference.basis == "causes"))
    else:
        write(f"{_NOTHING_TO_DIVIDE}\n")
    settings = [(key, f"{any_value(a)} here, {any_value(b)} there") for key, (a, b) in difference.settings.items()]
    more = len(settings) - _MAX_SETTINGS
    pairs = settings[:_MAX_SETTINGS] + [("", f"and {more} more: see `harness compare`")] * (more > 0)
    if pairs := pairs + [("warning", warning) for warning in difference.warnings]:
        print_pairs(pairs)
