"""The lengths and the load of an inference run, as the page names them."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from harness.explorer.names import UNSTATED
from harness.explorer.values import count, positive, text
from harness.results.flags import MAX_LENGTH_GAP, Flag
from harness.results.load_curves import cap_of
from harness.results.record import Result
from harness.results.traffic import from_a_file, traffic_words

SIDES = ("input_len", "output_len")
_OTHER_LENGTHS = {Flag.SHORT_OUTPUT, Flag.LONG_OUTPUT, Flag.INPUT_DIFFERS}


def length_of(result: Result, side: str) -> tuple[int | None, bool]:
    """The length that was asked for, or else the counted mean, and whether it is the counted one."""
    asked, counted = count(result.setting(f"infer.{side}")), count(result.metrics.get(f"{side}_mean"))
    strayed = asked and counted and abs(counted / asked - 1) > MAX_LENGTH_GAP
    return (counted, True) if not asked or (strayed and not _OTHER_LENGTHS.isdisjoint(result.flags)) else (asked, False)


def lengths_text(lengths: Sequence[int | None]) -> str:
    return f"{lengths[0]}/{lengths[1]}" if all(lengths) else UNSTATED


def with_kind(lengths: str, result: Result) -> str:
    """The page sets runs side by side where this text is equal, so it names any traffic that is not plain."""
    words = traffic_words(result)
    if from_a_file(result):
        words += [f"{count(result.setting('infer.requests'))} requests"]
        words += [] if result.setting("infer.trace") else [f"{length_of(result, 'output_len')[0]} out"]
    elif words and lengths != UNSTATED:
        words.insert(0, lengths.replace("/", " in, ") + " out")
    return ", ".join(words) or lengths


def pooled_lengths(results: Sequence[Result]) -> list[str]:
    """Each run's lengths. Counted means differ a little from run to run, so those that are close take their median."""
    sides = []
    for side in SIDES:
        found = [length_of(result, side) for result in results]
        pooled = _medians([length for length, counted in found if counted and length])
        sides.append([pooled[length] if counted and length else length for length, counted in found])
    return [with_kind(lengths_text(pair), result) for result, *pair in zip(results, *sides, strict=True)]


def load_text(result: Result) -> str:
    if rate := positive(result.setting("infer.rate")):
        return f"{rate:g} requests/s" + (f", at most {cap:g} at a time" if (cap := cap_of(result)) else "")
    if result.setting("infer.trace"):
        return "as in its trace" + (f", at most {cap:g} at a time" if (cap := cap_of(result)) else "")
    if concurrency := count(result.setting("infer.concurrency")):
        return str(concurrency)
    return "all at once" if "at once" in text(result.method.get("notes")) else UNSTATED


def _medians(lengths: list[int]) -> dict[int, int]:
    pools: dict[int, list[int]] = defaultdict(list)
    first = last = 0
    for length in sorted(lengths):
        if length > last * (1 + MAX_LENGTH_GAP) or length > first * (1 + 2 * MAX_LENGTH_GAP):
            first = length
        pools[first].append(last := length)
    return {length: round(median(pool)) for pool in pools.values() for length in set(pool)}
