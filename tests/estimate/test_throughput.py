import dataclasses

import pytest

from harness.config.spec import Spec, from_dict
from harness.estimate.calibrate import MeasuredRun, calibrate
from harness.estimate.collectives import Fabric
from harness.estimate.fit import error, held_out_errors
from harness.estimate.throughput import fitted, project
from scripts import fit_throughput
from tests.support.programs import ROOT
from tests.support.specs import spec

LARGE = "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx"
DENSE = "recipe=llama3_70b_pretrain_64gpu_h100_bf16"


def changed(job, **sections):
    nested = {name: dataclasses.replace(getattr(job, name), **v) for name, v in sections.items() if isinstance(v, dict)}
    return dataclasses.replace(job, **sections | nested)


@pytest.fixture(scope="module")
def samples():
    return [fit_throughput.sample_of(row) for row in fit_throughput.fitted_rows()]


def test_the_shipped_constants_give_the_stated_errors(samples):
    errors = [error(sample, fitted()["constants"][sample.group]) for sample in samples]
    assert fit_throughput.summary(errors) == fitted()["errors"]["in sample"]
    docs = (ROOT / "docs/planning.md").read_text()
    for stated in fitted()["errors"].values():
        assert f"| {stated['rows']} | {stated['median']:.1%} | {stated['worst']:.1%} |" in docs


def test_finetuning_is_projected_as_stated_and_never_fitted():
    for name, rows in fit_throughput.finetuning_checks().items():
        assert fit_throughput.summary(list(map(fit_throughput.planned_error, rows))) == fitted()["errors"][name]
    assert not any(row.get("method") for row in fit_throughput.fitted_rows())


def test_the_fit_gives_the_shipped_constants(samples):
    shipped = fitted()["constants"]
    for group, constants in fit_throughput.fitted_constants(samples).items():
        assert constants == pytest.approx(shipped[group], abs=2e-4)


@pytest.mark.slow
def test_the_band_holds_the_pairs_that_the_fit_has_not_seen(samples):
    errors = held_out_errors(samples, fit_throughput.PRIOR, fit_throughput.NOISE)
    found = fit_throughput.summary(errors)
    assert found == pytest.approx(fitted()["errors"]["a model and system pair left out"], abs=0.002)
    assert found["median"] <= 0.10 and fit_throughput.band_of(errors) == fitted()["band"]
    assert fit_throughput.held_by_band(samples, errors) >= 0.9 * len(samples)


def test_a_recipe_projects_as_its_published_row():
    projection = project(spec(LARGE))
    assert projection.tokens_per_s_per_gpu == pytest.approx(8816, rel=0.05)
    assert (projection.band, projection.extrapolations) == (fitted()["band"], ())


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"hardware": {"bf16_tflops": 500}}, "products"),
        ({"hardware": {"memory_gb_per_s": 1000}}, "memory_traffic"),
        ({"hardware": {"link_gb_per_s": 100}}, "tensor_parallel"),
        ({"hardware": {"network_gbit_per_s": 50}}, "data_parallel"),
        ({"parallel": {"vp": 1}}, "pipeline_bubble"),
        ({"train": {"recompute": "full"}}, "attention"),
    ],
)
def test_each_cause_slows_its_own_part(change, part):
    before, after = project(spec(DENSE)), project(changed(spec(DENSE), **change))
    assert after.parts_s[part] > 1.25 * before.parts_s[part] and after.step_time_s > before.step_time_s


def test_a_gather_uses_the_network_only_past_its_domain():
    fabric = Fabric(spec(DENSE))
    assert fabric.gather(45e9, 8) == pytest.approx((0.1 * 7 / 8, 0), rel=1e-3)
    assert fabric.gather(40e9, 16).network_s == pytest.approx(0.05, rel=1e-3)  # half the bytes, over 8 ports
    assert fabric.gather(40e9, 2, stride=8) == pytest.approx((0, 0.4), rel=1e-3)


def test_the_band_widens_or_goes_away_from_the_fitted_rows():
    on_torch = project(spec("model=llama31_8b hardware=h100 gpus=8"))
    assert on_torch.band == 2 * fitted()["band"] and "backend=torch" in on_torch.extrapolations[0]
    older = project(changed(spec(DENSE), hardware={"name": "a100", "compute_capability": 8.0}))
    assert older.band is None and "no fitted generation" in older.extrapolations[0]


def test_a_config_stored_without_link_rates_opens_and_names_what_it_lacks():
    config = spec(DENSE).to_dict()
    del config["budget"], config["hardware"]["link_gb_per_s"], config["hardware"]["network_gbit_per_s"]
    assert "hardware.link_gb_per_s and hardware.network_gbit_per_s" in project(from_dict(Spec, config)).reason


def test_calibration_carries_a_slow_cluster_over_to_another_layout():
    job = spec(DENSE)
    ran = changed(job, parallel={"cp": 1}, train={"global_batch": 128})
    stored = changed(ran, hardware={"link_gb_per_s": None})
    own = calibrate(job, [MeasuredRun("a", stored, 1.4 * project(ran).step_time_s)])
    assert project(job, own).step_time_s == pytest.approx(1.4 * project(job).step_time_s, rel=0.05)
    assert own.error_after < 0.03 < own.error_before and project(job, own).band == project(job).band
    assert calibrate(spec(LARGE), [MeasuredRun("a", ran, 1.0)]) is None
