"""One started server serves a whole search or grid, unless its cache would then answer."""

import pytest

import harness
from harness.results.load_curves import curves_among
from harness.results.ranking import rank_configurations
from tests.server.test_own_server import SMALL, after, fakes  # noqa: F401 (a fixture)


@pytest.mark.parametrize("loads", ["infer.search=true infer.search_max=3", "infer.concurrency=1,3"])
def test_one_server_has_room_for_the_highest_load(loads, fakes):  # noqa: F811
    results = harness.sweep(
        "infer.serve=vllm", *SMALL, "infer.ttft_limit_ms=9e5", "infer.tpot_limit_ms=9e5", *loads.split()
    )
    (started,) = fakes.started()
    assert after(started["words"], "--max-num-seqs") == "3" and not fakes.alive()
    assert [len(curve) for curve in curves_among(results)] == [len(results)] and len(results) > 1


def test_servers_are_ranked_against_each_other(fakes):  # noqa: F811
    roomy = ("infer.ttft_limit_ms=9e5", "infer.tpot_limit_ms=9e5", "infer.search=true", "infer.search_max=1")
    ranking = rank_configurations(harness.sweep("infer.serve=vllm,sglang", *SMALL, *roomy))
    assert [[each.rank for each in group] for group in ranking.groups] == [[1, 2]] and len(fakes.started()) == 2
