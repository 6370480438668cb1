"""What each point of a load search shows, and what they show together. A run keeps both under `method.search`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from harness.metrics.latency import SHARE_TO_KEEP_LIMITS
from harness.metrics.load_search import MAX_POINTS, TOLERANCE, Ladder, Trial, bracket_of, is_tight
from harness.results.flags import Flag
from harness.results.load_curves import UNUSABLE, keeps_limits, search_of
from harness.results.record import Result

_LAGS_IN_A_LATENCY = 10  # a request waits for a late client several times: to connect, to send and to read
_SATURATED_SHARE = 0.9
_OF_OVERLOAD = {"stall", "http_429"}


class Shown(StrEnum):
    """By one point."""

    KEPT = "kept"
    MISSED = "missed"
    OUT_OF_REACH = "out_of_reach"  # the memory or the client gave out, which says nothing of the limits
    UNKNOWN = "unknown"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class Outcome(StrEnum):
    """Of a search."""

    FOUND = "found"
    LOWER_BOUND = "lower_bound"
    BRACKETED = "bracketed"
    NONE = "none"
    UNKNOWN = "unknown"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


UNFINISHED = (Outcome.UNKNOWN, Outcome.FAILED, Outcome.INTERRUPTED)


@dataclass(frozen=True)
class Point:
    load: float
    result: Result
    shown: Shown
    why: str | None = None

    @property
    def ends_search(self) -> bool:
        return self.shown.value in UNFINISHED


def judge_point(load: float, result: Result, above_a_kept_load: bool, refused: bool = False) -> Point:
    """A failure counts against the load only where a lower one has shown that the job itself works."""
    causes = set(result.metrics.get("failures") or ())
    if result.status == "interrupted":
        return Point(load, result, Shown.INTERRUPTED, result.error)
    if result.status == "oom":
        return Point(load, result, Shown.OUT_OF_REACH, "it ran out of memory")
    if refused and above_a_kept_load:
        return Point(load, result, Shown.OUT_OF_REACH, f"it was refused: {result.error}")
    if result.status != "ok":
        overloaded = above_a_kept_load and causes and causes <= _OF_OVERLOAD and result.method.get("failure_messages")
        return Point(load, result, Shown.MISSED if overloaded else Shown.FAILED, result.error)
    if unusable := UNUSABLE.intersection(result.flags):
        return Point(load, result, Shown.UNKNOWN, f"it is flagged {min(unusable)}")
    if (kept := keeps_limits(result)) is None:
        return Point(load, result, Shown.UNKNOWN, result.missing.get("within_limits_share"))
    if not kept and _client_may_have_missed(result):
        return Point(load, result, Shown.OUT_OF_REACH, f"the client could not keep up ({Flag.CLIENT_LIMITED})")
    return Point(load, result, Shown.KEPT if kept else Shown.MISSED)


def trials_of(points: Sequence[Point]) -> list[Trial]:
    judged = (point for point in points if not point.ends_search)
    return [Trial(point.load, point.shown is Shown.KEPT, _pressure(point.result)) for point in judged]


def answer_of(ladder: Ladder, points: Sequence[Point], top: str, interrupted: bool = False) -> dict[str, Any]:
    """`top` says what sets the ladder's highest load. `interrupted` is for a signal between two points."""
    found, last = bracket_of(trials_of(points)), points[-1]
    missed = min((point.load for point in points if point.shown is Shown.MISSED), default=None)
    above = next((point for point in reversed(points) if point.load == found.missed), None)
    name, keeps = varied_by(ladder), f"keeps {SHARE_TO_KEEP_LIMITS:.0%} of requests within the limits"
    lowest_tried = found.missed == ladder.loads[0]
    if interrupted or last.ends_search:
        outcome = Outcome.INTERRUPTED if interrupted else Outcome(last.shown.value)
        stop = {Outcome.UNKNOWN: "has no verdict", Outcome.FAILED: "failed"}.get(outcome, "was interrupted")
        why = f"at {name} {last.load:g}: {last.why}" if last.ends_search else f"after {name} {last.load:g}"
        said = f"The search {stop} {why.rstrip('.')}."
        said += f" Until then, {found.kept:g} had kept the limits." if found.kept else ""
        # A server that dies fails the requests of the point before, too.
        missed = None if outcome is Outcome.FAILED else missed
    elif found.kept is None and above and above.shown is Shown.OUT_OF_REACH:
        outcome, said = Outcome.UNKNOWN, f"The search has no verdict even at {name} {above.load:g}: {above.why}."
    elif found.kept is None:
        outcome = Outcome.NONE if lowest_tried else Outcome.BRACKETED
        said = f"No {name} tried {keeps}: even the lowest, {found.missed:g}, misses."
        said += "" if lowest_tried else f" The {MAX_POINTS} points ran out before a lower one."
    elif above is None or above.shown is Shown.OUT_OF_REACH:
        outcome = Outcome.LOWER_BOUND
        why = f"At {above.load:g} {above.why}" if above else f"It is {top}"
        why = why if above or found.kept == ladder.loads[-1] else f"The {MAX_POINTS} points ran out"
        said = f"The highest {name} that {keeps} is at least {found.kept:g}, a lower bound. {why.rstrip('.')}."
    elif found.confirmed and is_tight(found.kept, above.load, ladder.whole):
        outcome = Outcome.FOUND
        said = f"The highest {name} that {keeps} is {found.kept:g}, to within {TOLERANCE:.0%}: {above.load:g} misses."
    else:
        outcome = Outcome.BRACKETED
        said = (
            f"{MAX_POINTS} points could not confirm to within {TOLERANCE:.0%} the highest {name} that {keeps}: "
            f"{found.kept:g} kept them, and {above.load:g} missed. Search again from infer.{name}={found.kept:g}, "
            "with more infer.requests."
        )
    if found.kept and outcome not in UNFINISHED:
        said += f" A repeat confirmed {found.kept:g}." if found.confirmed else f" No repeat confirmed {found.kept:g}."
    runs = [point.result for point in points if point.load == found.kept and point.shown is Shown.KEPT]
    if runs and outcome not in UNFINISHED:
        said += "".join(f" {doubt}" for doubt in _doubts(runs))
    load = None if outcome in UNFINISHED else found.kept
    return {
        "outcome": outcome.value,
        "load": load,
        "confirmed": found.confirmed and load is not None,
        "missed": missed,
        "runs": [run.id for run in runs] if load else [],
        "text": said,
    }


def varied_by(ladder: Ladder) -> str:
    return "concurrency" if ladder.whole else "rate"


def stored_answer(result: Result) -> Mapping[str, Any]:
    """Empty for a run of no search, or of one that was killed."""
    answer = search_of(result).get("answer")
    return answer if isinstance(answer, dict) else {}


def went_well(result: Result) -> bool:
    """A search that ends with an answer has done its job, though a load on the way ran out of memory."""
    answer = stored_answer(result)
    return answer["outcome"] not in UNFINISHED if answer else result.status == "ok"


def _doubts(runs: Sequence[Result]) -> Iterator[str]:
    if flags := sorted({flag for run in runs for flag in run.flags}):
        yield f"Its runs are flagged {', '.join(flags)}."
    if runs[0].setting("infer.dataset") and runs[0].setting("infer.endpoint") and not runs[0].setting("infer.serve"):
        yield "Every point sent the same prompts, so this reads high unless the server's prefix cache is off."


def _tails_ms(result: Result) -> list[tuple[float, float]]:
    """Each limited latency's 99th percentile, and its limit."""
    tails = []
    for name in ("ttft", "tpot", "e2e"):
        spread = result.metrics.get(f"{name}_from_due_ms") or result.metrics.get(f"{name}_ms")
        if spread and (limit := result.setting(f"infer.{name}_limit_ms")):
            tails.append((spread["p99"], limit))
    return tails


def _pressure(result: Result) -> float | None:
    """Latencies leave failed requests out, and then say too little of the load."""
    if result.status != "ok" or result.metrics.get("requests_failed"):
        return None
    return max((tail / limit for tail, limit in _tails_ms(result)), default=None)


def _client_may_have_missed(result: Result) -> bool:
    """A slow client only adds time, so it cannot make a load pass. Nor can a few milliseconds explain a wide miss."""
    if Flag.CLIENT_LIMITED not in result.flags:
        return False
    metrics = result.metrics
    own = metrics["failures"].get("client", 0)
    if 1 - (metrics["requests_failed"] - own) / (metrics["requests_ok"] + metrics["requests_failed"]) < (
        SHARE_TO_KEEP_LIMITS
    ):
        return False
    if own or (metrics.get("client_busy_share") or 0) > _SATURATED_SHARE or not metrics.get("client_lag_ms"):
        return True
    return all(
        tail - limit <= _LAGS_IN_A_LATENCY * metrics["client_lag_ms"]["p99"] for tail, limit in _tails_ms(result)
    )
