import pytest

from harness.measure import checkup
from harness.results.store import Store


@pytest.mark.parametrize(
    ("loaded", "said"),
    [((True, "False"), "own slower layers"), ((False, "It does not load: x. See `harness doctor`."), "load: x.")],
)
def test_without_a_gpu_each_backend_has_a_line_about_this_machine(monkeypatch, loaded, said):
    monkeypatch.setattr(checkup, "_torch", lambda has_gpu: (checkup.Check("torch", True, ""), []))
    monkeypatch.setattr(checkup, "_precisions", lambda catalog: [])
    monkeypatch.setattr(checkup, "_python", lambda script: loaded)
    checks = {check.name: check for check in checkup.check_machine(Store())}
    te, megatron = checks["backend=te"], checks["backend=megatron"]
    assert not te.ok and "needs a GPU" in te.detail and "plan" not in te.detail
    assert megatron.ok == loaded[0] and said in megatron.detail and "doctor" not in megatron.detail
