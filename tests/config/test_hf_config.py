import json

import pytest

from harness.config.compose import compose_spec
from harness.config.declared import Declared
from harness.config.errors import InputError
from tests.support.specs import refusal

LLAMA = {
    "model_type": "llama", "hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "vocab_size": 100,
    "intermediate_size": 96, "rope_theta": 500000, "rope_scaling": None,
}  # fmt: skip


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_without_weights_is_a_random_model(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA, indent=1), encoding=encoding, newline="\r\n")
    model = compose_spec(["model=hf", f"model.source={tmp_path}", "model.layers=1"]).model
    assert (model.layers, model.kv_heads, model.head_dim, model.rope_theta) == (1, 4, 16, 5e5)
    assert (model.weights, model.proxy) == ("random", True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (json.dumps(LLAMA | {"model_type": "gemma"}), "'gemma'"),
        (json.dumps(LLAMA | {"rope_scaling": {"rope_type": "dynamic"}}), "dynamic"),
        (json.dumps(LLAMA | {"hidden_act": "gelu"}), "hidden_act"),
        (json.dumps(LLAMA | {"use_sliding_window": True}), "use_sliding_window"),
        (json.dumps(LLAMA | {"model_type": "mistral"}), "sliding_window=4096"),
        (json.dumps(LLAMA | {"model_type": "mixtral", "router_jitter_noise": 0.1}), "router_jitter_noise"),
        (json.dumps(LLAMA | {"hidden_size": "64"}), "hidden_size must be of type int"),
        (json.dumps(LLAMA | {"vocab_size": None}), "vocab_size is missing"),
        (json.dumps(LLAMA | {"num_attention_heads": 0}), "must be above 0"),
        ('{"a": 1,}', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        (" " * 2**21, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_what_we_would_compute_differently_is_refused(tmp_path, text, said):
    (tmp_path / "config.json").write_text(text)
    assert said in refusal("model=hf", f"model.source={tmp_path}")


@pytest.mark.parametrize(
    ("stated", "number_format", "precision"),
    [
        ({"quant_method": "fbgemm_fp8"}, "FP8", "fp8"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4", "nvfp4"),
        ({"config_groups": {"group_0": {"weights": {"type": "float", "num_bits": 8}}}}, "FP8", "fp8"),
        ({"quant_method": "awq", "bits": 4}, "4-bit awq", "bf16"),
    ],
)
def test_a_quantized_checkpoint_has_no_default_precision(tmp_path, stated, number_format, precision):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"quantization_config": stated}))
    said = refusal("model=hf", f"model.source={tmp_path}", "hardware=h100")
    assert f"is {number_format} by" in said and f"Add precision={precision}" in said


def test_the_shape_of_a_quantized_checkpoint_can_be_planned_and_imported(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    (tmp_path / "model.safetensors").touch()
    source = f"model.source={tmp_path}"
    assert "(FP8), which cannot be loaded. Add model.weights=random, and precision=fp8" in refusal(source)
    assert compose_spec([source, "model.weights=random", "precision=fp8"]).precision.name == "fp8cs"
    assert Declared.parse([source]).model.layers == 3


def test_an_import_refuses_a_model_as_a_plan_does(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"num_key_value_heads": 3}))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/both.yaml").write_text("defaults: [tiny_moe, _self_]\nffn: 64\n")
    for override in ("model=both", f"model.source={tmp_path}"):
        with pytest.raises(InputError) as caught:
            Declared.parse([override], str(tmp_path)).config("pretrain")
        assert str(caught.value) == refusal(override, config_dir=str(tmp_path))
