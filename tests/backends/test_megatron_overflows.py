from unittest.mock import Mock

import pytest

from harness.backends.megatron.overflows import Overflows


@pytest.mark.parametrize(("graph_warmup_steps", "counts"), [(0, [0, 1, 1, 1, 1]), (2, [0, 1, 2, 3, 3])])
def test_an_overflow_costs_every_step_up_to_the_new_capture(graph_warmup_steps, counts):
    overflows, runner = Overflows(), Mock(prepare_for_rerun=(prepare := Mock()))
    overflows.watch(runner, graph_warmup_steps)
    for step, count in enumerate(counts):
        if step == 1:
            runner.prepare_for_rerun(is_training=True)
        overflows.end_step()
        assert overflows.steps == count
    prepare.assert_called_once_with(is_training=True)
