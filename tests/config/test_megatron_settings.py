import ast
import dataclasses
import re
from importlib import metadata
from pathlib import Path

import pytest

from harness.config import validate_megatron
from harness.config.errors import InputError
from harness.config.megatron import megatron_settings, settings_for_version
from harness.config.megatron_versions import known_fields
from harness.config.schema import declared_types
from harness.config.support import check_installed
from harness.config.validate import validate
from harness.config.validate_megatron import check_megatron_values
from harness.estimate.memory import memory_plan
from harness.estimate.parameters import total_parameters
from tests.support.specs import refusal, spec

ON_GPU = "backend=megatron hardware=gb300 model=tiny_moe gpus=2 parallel.ep=2"
SPLIT = "backend=megatron hardware=h100 gpus=2 parallel.tp=2"


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"moe_groupd_gemm": True}, "Did you mean moe_grouped_gemm?"),
        ({"fp8_recipe": "mxfp9"}, "set through precision"),
        ({"num_layers": 2}, "set through model.layers"),
        ({"expert_model_parallel_size": 2}, "set through parallel.ep"),
        ({"moe_flex_dispatcher_backend": "hybrid_ep"}, "Did you mean hybridep?"),
        ({"cuda_graph_modules": ["attn", "moe_ruoter"]}, "Did you mean moe_router?"),
        ({"cuda_graph_modules": "attn"}, "is a list"),
        ({"moe_grouped_gemm": "no"}, "must be true or false"),
        ({"bucket_size": 1.5}, "must be a whole number"),
        ({"optimizer": "adamw"}, "Did you mean adam?"),
        ({"recompute_modules": ["mlp", "attention"]}, "unknown value 'attention'"),
        ({"flash_attention_version": 5}, "Choose from: 2, 3, 4."),
        ({"window_size": [128, 0]}, "is set through model.sliding_window"),
        ({"moe_layer_freq": 2}, "is not supported: it changes the model"),
        ({"qk_layernorm": True}, "set through model.qk_norm"),
    ],
)
def test_nonsense_that_megatron_would_take_is_refused(asked, said):
    with pytest.raises(InputError) as caught:
        check_megatron_values(asked)
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"fp8_dot_product_attention": True}, "needs precision fp8cs"),
        ({"moe_grouped_gemm": "auto"}, "not auto"),
        ({"optimizer": "sgd", "use_distributed_optimizer": True}, "does not take megatron.optimizer=sgd"),
        ({"optimizer": "lion", "use_precision_aware_optimizer": True}, "is for Adam"),
        ({"moe_paged_stash": True}, "needs megatron.moe_expert_rank_capacity_factor"),
        ({"cuda_graph_impl": "full_iteration"}, "needs fixed shapes"),
        ({"cuda_graph_impl": "local", "cuda_graph_warmup_steps": 10}, "Raise train.warmup"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(asked, said):
    with pytest.raises(InputError, match=said):
        validate(dataclasses.replace(spec(ON_GPU), megatron=asked))


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("megatron.moe_grouped_gemm=true", "needs backend=megatron"),
        ("backend=megatron precision=fp8cs", "needs a GPU and Transformer Engine. Add smoke=true"),
        ("backend=megatron gpus=2 parallel.cp=2", "parallel.cp=2 on backend=megatron needs a GPU"),
        ("backend=megatron hardware=h100 precision=fp8row", "no precision=fp8row. Try backend=torch"),
        (f"{ON_GPU} megatron.moe_flex_dispatcher_backend=deepep", "would do nothing"),
        (f"{SPLIT} model=tiny_deepseek megatron.tp_comm_overlap=true", "no buffers for latent attention"),
        (
            f"{SPLIT} model=tiny precision=fp8cs precision.last_layers_bf16=1 megatron.tp_comm_overlap=true "
            "megatron.tp_comm_overlap_rs_dgrad=true",
            "for both FP8 and bf16 layers",
        ),
    ],
)
def test_what_would_not_run_as_asked_is_refused(overrides, said):
    assert said in refusal(*overrides.split())


@pytest.mark.parametrize(("model", "overlaps"), [("tiny", True), ("tiny_deepseek", False)])
def test_auto_overlaps_tensor_parallel_traffic_only_where_megatron_would(model, overlaps):
    settings = megatron_settings(spec(f"{SPLIT} model={model} megatron.tp_comm_overlap=auto"))
    assert ("tp_comm_overlap" in settings) is overlaps


def test_any_word_passes_only_where_the_values_are_no_closed_set():
    def passes(name):
        try:
            check_megatron_values({name: "banana"})
        except InputError:
            return False
        return True

    functions = {name for name in known_fields() if name.endswith(("_func", "init_method"))} | {"timers"}
    assert set(filter(passes, known_fields())) - functions == {
        "config_logger_dir", "csa_compress_ratios", "fp4_recipe_attrs", "fp8_recipe_attrs", "mrope_section",
        "hierarchical_context_parallel_sizes", "moe_aux_loss_coeff", "moe_megakernel_backend_config", "no_rope_freq",
        "muon_coefficient_type", "pad_packed_seq_alignment", "wide_residual",
        "param_name_patterns_for_fp32_local_accumulation",
    }  # fmt: skip


def test_every_setting_that_a_message_names_exists():
    real = declared_types().keys() | {f"megatron.{name}" for name in known_fields()}
    assert {hint for hint in validate_megatron._SET_THROUGH if hint not in real or "." not in hint} == {"precision"}
    dotted = re.compile(rf"(?<![\w./])(?:{'|'.join({key.partition('.')[0] for key in real if '.' in key})})\.[a-z]\w*")
    package = Path(validate_megatron.__file__).parents[1]
    files = [file for folder in ("config", "estimate", "cli") for file in (package / folder).glob("*.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and " " in str(node.value))
    assert {key for text in texts for key in dotted.findall(str(text))} - real <= {"model.safetensors"}


@pytest.mark.parametrize(("optimizer", "bytes_each"), [("adam", 12 / 4), ("lion", 8 / 4), ("sgd", 8)])
def test_an_optimizer_is_planned_with_its_own_state_and_sgds_is_not_sharded(optimizer, bytes_each):
    job = dataclasses.replace(spec("backend=megatron hardware=h100 gpus=4"), megatron={"optimizer": optimizer})
    validate(job)
    # Lion's state is dealt out by whole matrices, so the fullest rank may have one more than its share.
    spare = 8 * 2 * job.model.ffn * job.model.hidden * (optimizer == "lion")
    assert memory_plan(job).parts["optimizer"] == pytest.approx(bytes_each * total_parameters(job.model) + spare)


def test_missing_libraries_are_named(monkeypatch):
    job, installed = spec(f"{ON_GPU} precision=fp8ds precision.amax_history=16"), {}
    monkeypatch.setattr("harness.config.support.has_compiled_te", lambda: True)
    monkeypatch.setattr(metadata, "version", lambda name: installed.get(name) or metadata.distribution("no-such"))
    with pytest.raises(InputError, match="needs megatron-core, which is not installed"):
        check_installed(job)
    installed["megatron-core"] = "0.21.0"
    with pytest.raises(InputError, match="precision=fp8ds on backend=megatron needs Transformer Engine"):
        check_installed(job)


def test_the_precision_reaches_megatron():
    settings = megatron_settings(spec(f"{ON_GPU} precision=fp8ds precision.amax_history=16"))
    assert (settings["fp8"], settings["fp8_recipe"], settings["fp8_amax_history_len"]) == ("hybrid", "delayed", 16)


def test_fsdp_is_off_by_default_on_megatron_alone():
    assert (spec(ON_GPU).parallel.fsdp, spec().parallel.fsdp) == (False, True)


def test_older_releases_get_their_own_spelling():
    flex = {"moe_flex_dispatcher_backend": "hybridep"}
    asked = flex | {"cuda_graph_impl": "full_iteration", "moe_flex_dispatcher_num_sms": 32, "moe_paged_stash": False}
    old = {"cuda_graph_impl": "local", "cuda_graph_scope": ["full_iteration"], "moe_hybridep_num_sms": 32}
    assert settings_for_version(asked, "0.16.1") == flex | old
    assert settings_for_version(asked, "0.22.0rc0") == asked


@pytest.mark.parametrize(
    ("asked", "version", "said"),
    [
        ({"moe_paged_stash": True}, "0.17.1", "moe_paged_stash needs megatron-core 0.18 or later; but 0.17.1"),
        ({"moe_flex_dispatcher_backend": "ncclep"}, "0.18.0", "0.19 or later"),
        ({"moe_extended_tp": True}, "0.21.0", "0.16 or earlier"),
        ({"optimizer": "muon"}, "0.16.1", "0.18 or later"),
        ({"recompute_modules": ["mlp", "gdn"]}, "0.20.1", "0.21 or later"),
        ({}, "0.15.3", "0.16 or later"),
    ],
)
def test_a_setting_that_the_release_lacks_is_refused(asked, version, said):
    with pytest.raises(InputError, match=said):
        settings_for_version(asked, version)
