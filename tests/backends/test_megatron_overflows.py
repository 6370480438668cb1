import json
import sys
from importlib.metadata import version

import pytest

from harness.config.megatron_versions import lacking_settings
from tests.support.programs import run


def test_an_overflow_in_megatrons_runner_costs_every_step_up_to_the_new_capture():
    if lacking_settings({"moe_expert_rank_capacity_factor": 1.5}, version("megatron-core")):
        pytest.skip("this Megatron-Core has no fixed expert buffers; .ci/run also tests one that has")
    seen = json.loads(run([sys.executable, "-m", "tests.support.megatron_overflow_cases"]).stdout.splitlines()[-1])
    assert seen == {
        "0": {"steps": [0, 1, 1, 1, 1], "passes": 6, "gradients_cleared": 1},
        "2": {"steps": [0, 1, 2, 3, 3], "passes": 6, "gradients_cleared": 1},
    }
