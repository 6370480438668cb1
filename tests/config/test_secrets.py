import pytest

from harness.config.compose import compose_spec
from harness.config.declared import Declared
from harness.config.errors import InputError
from harness.measure.system import tuning_environment
from tests.support.specs import refusal

VALUE = "Xq7-made-up-value-93"
SHAPED = "hf_" + "aB3" * 11


@pytest.fixture(autouse=True)
def exported(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", VALUE)


@pytest.mark.parametrize(
    "override",
    [
        "env.MY_HF=${oc.env:HF_TOKEN}",
        f"env.MY_HF={VALUE}",
        f"label=run with {VALUE}",
        f"env.ANYTHING={SHAPED}",
        *(f"env.{name}=hunter22" for name in ("WANDB_KEY", "NGC_APIKEY", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY")),
        "env.https_proxy=https://user:hunter22@proxy:3128",
        "env.HTTP_PROXY=user:hunter22@proxy:3128",
    ],
)
def test_a_secret_is_refused_by_name_value_or_shape_and_never_quoted(override):
    said = refusal(override)
    assert "would be stored" in said and not any(secret in said for secret in (VALUE, SHAPED, "hunter22"))


@pytest.mark.parametrize(
    "override",
    [
        "env.MAX_TOKEN_LEN=4096",
        "env.TOKENIZERS_PARALLELISM=false",
        "env.HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        "env.HF_TOKEN_PATH=/secrets/hf",
        "env.https_proxy=https://proxy:3128",
    ],
)
def test_what_only_resembles_one_is_kept(override):
    name, value = override.removeprefix("env.").split("=")
    assert compose_spec([override]).env[name] == value


def test_the_recorded_variables_hold_none():
    variables = {"NCCL_DEBUG": "INFO", "NCCL_PLUGIN_ARGS": f"auth={VALUE}", "TORCH_HUB": "https://me:pw@mirror/"}
    assert tuning_environment(variables) == {"NCCL_DEBUG": "INFO"}


def test_an_import_is_declared_with_none():
    with pytest.raises(InputError, match="label looks like a secret"):
        Declared.parse([f"label={VALUE}"])
