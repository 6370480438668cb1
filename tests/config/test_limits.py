import dataclasses

import pytest

from harness.config import machine
from harness.config.compose import compose_jobs, compose_spec
from harness.config.errors import InputError
from harness.config.fields import check_fields
from harness.config.schema import declared_types
from harness.config.spec import Spec, without
from harness.config.stored import section_defaults
from tests.support.specs import refusal

SECTIONS = [Spec, *(kind for kind in declared_types().values() if dataclasses.is_dataclass(kind))]


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.__name__)
def test_a_default_is_within_its_own_bounds(section):
    """Or a stored job, which holds every default, could not be run again."""
    check_fields(section, without(section_defaults(section), ["lr"]))  # which `resolve` always fills in


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("model.layers=1000000000", "limit of 2048"),
        ("model.layers=0", "above 0"),
        ("model.mtp_layers=65", "limit of 64"),
        ("repeats=1001", "limit of 1000"),
        ("train.lr=0", "above 0"),
        ("train=${model}", "cannot be replaced whole"),
        ("env=${seed}", "cannot be replaced whole"),
        ("seed=-1", "0 or more"),
        ("store=s3://bucket/runs", "not a URL"),
        ("faults=[" + "kill@1," * 5000 + "]", "limit of 32,768"),
    ],
    ids=lambda text: text[:30],
)
def test_a_value_past_its_bounds_is_refused(override, said):
    assert said in refusal(override)


@pytest.mark.parametrize(
    "sweep", ["seed=shuffle(range(1,1000000000))", "train.lr=sort(range(0.1,1,1e-9))", "seed=range(100) repeats=11"]
)
def test_a_sweep_of_too_many_runs_is_refused(sweep):
    with pytest.raises(InputError, match="1000"):
        compose_jobs(sweep.split(), sweep=True, here=False)


def test_more_cpu_ranks_than_the_host_has_memory_for_are_refused_before_any_starts(monkeypatch):
    monkeypatch.setattr(machine, "host_memory_bytes", lambda: 6 << 30)
    assert "has memory for 20" in refusal("device=cpu", "gpus=21", here=True)
    assert compose_spec(["device=cpu", "gpus=20"], here=True).gpus == 20
    assert compose_spec(["device=cpu", "gpus=512"], here=False).gpus == 512  # a job for other hosts


@pytest.mark.parametrize("label", ['"best" run', "'tis the 8B's", 'a "b" c'])
def test_text_with_quotes_in_it_is_kept_as_typed(label):
    assert compose_spec([f"label={label}"]).label == label


def test_an_override_takes_hardware_as_vendors_write_it():
    jobs = compose_jobs(["hardware=H100 SXM,NVIDIA H100 PCIe,A100-80GB"], sweep=True, here=False)
    assert [job.spec.hardware.name for job in jobs] == ["h100", "h100_pcie", "a100"]
    assert "unknown hardware" in refusal("hardware=GH200")
