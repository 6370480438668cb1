from types import SimpleNamespace

import pytest
from torch import nn

from harness.measure.device import Device
from harness.metrics.readings import Missing
from harness.workloads.pretrain import Pretraining
from tests.support.specs import spec


@pytest.mark.parametrize("offered", [{}, {"overflowed_steps": 3}, {"method": {"layers": "local"}}])
def test_a_trainer_may_leave_out_either_optional_member(offered):
    trainer = SimpleNamespace(local_work=nn.Identity(), **offered)
    loop = Pretraining(spec(), Device(), trainer, None, Missing("no GPU"), print)
    assert (loop.overflowed_steps, loop.method) == (offered.get("overflowed_steps", 0), offered.get("method", {}))
