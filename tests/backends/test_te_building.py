"""What the te backend asks of Transformer Engine, before any step."""

import dataclasses
import re
import sys
from unittest import mock

import pytest
import torch

from harness.config.errors import InputError
from harness.config.support import _CAPABILITIES
from harness.estimate.parameters import total_parameters
from harness.models.decoder import Decoder
from tests.support.programs import ROOT, run
from tests.support.specs import spec
from tests.support.te_jobs import RECIPES, job
from tests.support.te_process import on_stand_in

_REFUSED = "hf|next|qwen35|deepseek|kimi|nemotron"
CATALOG = sorted(path.stem for path in (ROOT / "conf/model").glob("*.yaml") if not re.search(_REFUSED, path.stem))


def assert_holds_the_plain_parameters(model, precision, layers=None):
    from harness.backends.te.adapter import TeAdapter

    full = spec(f"backend=te hardware=gb300 gpus=256 model={model} train.compile=false")
    shape = dataclasses.replace(full.model, layers=layers or full.model.layers)
    built = dataclasses.replace(full, model=shape, precision=job("tiny", f"precision={precision}").precision)
    with torch.device("meta"):
        decoder = Decoder(shape)
    plain = dict(decoder.named_parameters())
    adapter, next_row = TeAdapter(decoder, built), dict.fromkeys(plain, 0)
    for name, parameter in decoder.named_parameters():
        plain_name, start = adapter.plain_parameter(name)
        assert (start, parameter.shape[1:]) == (next_row[plain_name], plain[plain_name].shape[1:]), name
        assert parameter.is_meta and parameter.dtype == torch.float32, name  # FSDP keeps these as the masters
        next_row[plain_name] += len(parameter)
    assert next_row == {name: len(parameter) for name, parameter in plain.items()}
    assert sum(parameter.numel() for parameter in decoder.parameters()) == total_parameters(shape)
    assert bool(adapter.layers) == (precision != "bf16")


@pytest.mark.parametrize("model", CATALOG)
@on_stand_in
def test_one_layer_of_every_model_builds_in_every_precision(model):
    for precision in ["bf16", *RECIPES]:
        assert_holds_the_plain_parameters(model, precision, layers=1)


@pytest.mark.parametrize(
    ("overrides", "kind", "fp8_format"),
    [
        ("fp8cs", "Float8CurrentScaling", "HYBRID"),
        ("fp8cs precision.gradient_format=e4m3", "Float8CurrentScaling", "E4M3"),
        ("fp8ds", "DelayedScaling", "HYBRID"),
        ("fp8block", "Float8BlockScaling", "HYBRID"),
        ("fp8mx", "MXFP8BlockScaling", "E4M3"),
        ("fp8mx precision.gradient_format=e5m2", "MXFP8BlockScaling", "HYBRID"),
        ("nvfp4", "NVFP4BlockScaling", "E4M3"),
    ],
)
@on_stand_in
def test_a_precision_becomes_its_recipe(overrides, kind, fp8_format):
    from harness.precision.te_recipes import te_recipe

    recipe = te_recipe(job("tiny", f"precision={overrides}").precision)
    assert (type(recipe).__name__, recipe.fp8_format.name) == (kind, fp8_format)


@on_stand_in
def test_the_precisions_that_have_no_recipe():
    from harness.precision.te_recipes import te_recipe

    assert te_recipe(spec("precision=bf16").precision) is None
    with pytest.raises(InputError, match="no recipe for precision=fp8row"):
        te_recipe(spec("precision=fp8row").precision)


@pytest.mark.parametrize("capability", [(8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (10, 3), (11, 0), (12, 0), (12, 1)])
@on_stand_in
def test_our_table_refuses_what_transformer_engine_refuses(capability):
    from harness.precision.te_recipes import require_support
    from tests.support.te_stand_in import another_gpu

    for name in RECIPES:
        precision = job("tiny", f"precision={name}").precision
        first, end = _CAPABILITIES["te"][precision.scaling]
        with another_gpu(*capability):
            if first <= capability[0] + capability[1] / 10 < end:
                require_support(precision)
            else:
                with pytest.raises(InputError, match=rf"precision={name} here: .*(compute capability|12\.0\+)"):
                    require_support(precision)


@on_stand_in
def test_an_old_cuda_is_refused_with_transformer_engines_reason():
    from tests.support.te_stand_in import another_gpu
    from tests.support.training import trainer_and_loader

    with another_gpu(9, 0), mock.patch("torch.version.cuda", "12.8"), pytest.raises(InputError, match=r"CUDA >= 12\.9"):
        trainer_and_loader(job("tiny", "precision=fp8block"))


@pytest.mark.slow
def test_mypy_catches_a_wrong_keyword(tmp_path):
    """A call that spreads a plain dict of options would hide one."""
    pytest.importorskip("mypy")  # the environment for the oldest torch has no linters
    layers, wrong = "harness/backends/te/layers.py", tmp_path / "layers.py"
    source = (ROOT / layers).read_text()
    wrong.write_text(source.replace("num_gqa_groups=", "groups=").replace("params_dtype", "weights_dtype"))
    command = [sys.executable, "-m", "mypy", "--no-color-output", "--shadow-file", layers, wrong, layers]
    report = run(command, status=1).stdout
    assert '"groups" for "DotProductAttention"' in report
    for module in ("Linear", "LayerNormLinear", "LayerNormMLP", "GroupedLinear"):
        assert any("weights_dtype" in line and f'"{module}"' in line for line in report.splitlines()), report
