import json

import pytest

from tests.pinned.figures import FOLDER, losses, planned, planned_jobs

PLANS, LOSSES = (json.loads((FOLDER / name).read_text()) for name in ("plans.json", "losses.json"))


def test_every_plan_is_as_it_was():
    assert set(planned_jobs()) == set(PLANS)
    for job, figures in PLANS.items():
        assert planned(job) == pytest.approx(figures, rel=1e-8, abs=1e-12), job


@pytest.mark.parametrize("job", LOSSES)
def test_the_tiny_models_train_as_they_did(job):
    assert losses(job) == pytest.approx(LOSSES[job], abs=2e-4)  # another CPU's kernels round differently
