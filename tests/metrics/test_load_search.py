import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.metrics.load_search import (
    MAX_POINTS,
    Trial,
    bracket_of,
    concurrency_ladder,
    is_tight,
    next_load,
    rate_ladder,
)

PRESSURES = {
    "unknown": lambda share, draw: None,
    "straight": lambda share, draw: 0.2 + 0.8 * share,
    "cliff": lambda share, draw: 0.1 if share <= 1 else 30.0,
    "queue": lambda share, draw: share**6,
    "always close": lambda share, draw: 0.99 if share <= 1 else 1.01,
    "nonsense": lambda share, draw: draw.uniform(0.01, 3),
}
shapes, rates = st.sampled_from(sorted(PRESSURES)), st.floats(0.01, 5000)


def search(ladder, limit, shape="unknown", verdict=None):
    trials, draw = [], random.Random(limit)
    while (load := next_load(ladder, trials)) is not None:
        assert load in ladder.loads and len(trials) < MAX_POINTS
        kept = verdict(load, trials) if verdict else load <= limit
        trials.append(Trial(load, kept, PRESSURES[shape](load / limit, draw)))
    return trials


@pytest.mark.parametrize("shape", PRESSURES)
def test_every_concurrency_limit_is_found_within_a_tenth_and_confirmed(shape):
    ladder = concurrency_ladder(1, 4096)
    for limit in (*range(1, 140), *range(140, 4096, 37), 4095, 4096):
        found = bracket_of(search(ladder, limit, shape))
        assert found.confirmed and found.kept <= limit <= found.kept * 1.1 + 1e-9, limit
        assert is_tight(found.kept, found.missed, whole=True) if limit < 4096 else found.missed is None


@settings(max_examples=100)
@given(st.integers(1, 5000), st.integers(1, 100_000), st.integers(1, 20_000), shapes)
def test_from_any_start_and_under_any_ceiling(start, highest, limit, shape):
    found = bracket_of(search(concurrency_ladder(start, highest), limit, shape))
    assert found.confirmed and found.kept <= min(limit, highest) <= found.kept * 1.1 + 1e-9


@settings(max_examples=100)
@given(rates, st.floats(-4.9, 6.9), shapes)
def test_a_rate_is_found_above_or_below_its_start(start, octaves, shape):
    ladder, limit = rate_ladder(start, start / 32, start * 128), start * 2**octaves
    assert all(is_tight(*pair, whole=False) for pair in itertools.pairwise(ladder.loads))
    trials = search(ladder, limit, shape)
    found = bracket_of(trials)
    assert trials[0].load == start and found.confirmed and found.kept <= limit < found.missed <= found.kept * 1.1001


@given(rates, shapes)
def test_where_nothing_keeps_the_limits_the_lowest_load_is_tried(start, shape):
    for ladder in (rate_ladder(start, start / 32, start * 128), concurrency_ladder(math.ceil(start), 8192)):
        found = bracket_of(search(ladder, 1e-6, shape))
        assert (found.kept, found.missed) == (None, ladder.loads[0])


@settings(max_examples=200)
@given(st.integers(1, 4096), st.lists(st.booleans(), min_size=MAX_POINTS, max_size=MAX_POINTS), shapes)
def test_whatever_the_verdicts_no_more_is_claimed_than_was_shown(start, verdicts, shape):
    trials = search(concurrency_ladder(start, 4096), 50, shape, lambda load, before: verdicts[len(before)])
    found = bracket_of(trials)
    assert found.kept == max((t.load for t in trials if all(o.kept for o in trials if o.load == t.load)), default=None)
    assert all(trial.kept for trial in trials if trial.load <= (found.kept or 0))
    assert found.confirmed == (sum(trial.load == found.kept for trial in trials) == 2)
    assert found.confirmed or found.missed == 1 or len(trials) == MAX_POINTS


@given(st.integers(4, 1000))
def test_a_failed_repeat_withdraws_its_load_and_a_lower_one_is_confirmed(limit):
    def verdict(load, before):
        first_repeat = len({trial.load for trial in before}) == len(before) and load in (t.load for t in before)
        return load <= limit and not first_repeat

    ladder = concurrency_ladder(1, 4096)
    clean = search(ladder, limit, "straight")
    found = bracket_of(search(ladder, limit, "straight", verdict))
    assert found.kept < found.missed <= bracket_of(clean).kept
    assert len(clean) > MAX_POINTS - 2 or (found.confirmed and found.kept >= 0.7 * limit - 1)


@given(st.integers(1, 3000), st.integers(0, 1000), shapes)
def test_noise_near_the_limit_keeps_the_limit_near_the_bracket(limit, seed, shape):
    draw = random.Random(seed)
    trials = search(concurrency_ladder(1, 4096), limit, shape, lambda load, _: load <= limit * draw.uniform(1, 1.1))
    found = bracket_of(trials)
    assert found.kept <= 1.1 * limit and limit < found.missed


def test_latencies_save_points():
    ladder, limits = concurrency_ladder(1, 4096), range(2, 500, 7)
    led, blind = (sum(len(search(ladder, limit, shape)) for limit in limits) for shape in ("straight", "unknown"))
    assert led < 0.85 * blind
