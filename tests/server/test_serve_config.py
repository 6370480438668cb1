"""What `infer.serve` files a run under, and what it refuses before anything starts."""

import json

import gguf
import numpy as np
import pytest

from harness.cli.main import main
from harness.config.compose import compose_jobs
from harness.config.errors import InputError
from harness.metrics.traffic import Request
from harness.workloads.server.command import command_for, longest_request
from harness.workloads.server.model_folder import write_model
from harness.workloads.server.prompts import Prompts

FLOAT8 = {"type": "float", "num_bits": 8, "strategy": "channel"}


def job_of(*words, **options):
    (job,) = compose_jobs(["hardware=b200", *words], here=False, **options)
    return job


def write_gguf(path, *kinds):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)  # whatever its tensors are
    writer.add_token_list(["a", "b"])
    writer.add_token_types([1, 1])
    writer.add_tensor("norm", np.zeros(4096, np.float32))
    for index, kind in enumerate(gguf.GGMLQuantizationType[name] for name in kinds):
        writer.add_tensor(f"w{index}", gguf.quantize(np.ones((4, 32), np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize(
    ("kinds", "name"),
    [(["BF16"], "bf16"), (["F16"], "fp16"), (["Q8_0"], "q8_0"), (["BF16", "Q4_0", "BF16"], "bf16_q4_0")],
)
def test_a_gguf_file_is_named_by_its_tensors(kinds, name, tmp_path):
    write_gguf(path := tmp_path / "bf16 {port}.gguf", *kinds)
    words = ["infer.serve=llama_cpp", f"model.source={path}", "gpus=2"]
    job = job_of(*words)
    assert job.config["precision"] == {"name": name}
    assert compose_jobs([], here=False, base=job.config)[0].config == job.config
    assert (job_of(*words, "precision=bf16").refusal is None) == (name == "bf16")
    command = command_for(job.server, Prompts()).made_in(tmp_path, 1)[0]
    assert {str(path), "CUDA0,CUDA1", "tensor"} <= set(command)
    path.write_bytes(path.read_bytes()[:90])
    assert "cut short" in job_of(*words).refusal


@pytest.mark.parametrize(
    ("stated", "name"),
    [
        ({"quant_method": "fp8"}, "fp8cs"),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8block"),
        ({"config_groups": {"0": {"weights": FLOAT8, "input_activations": FLOAT8}}}, "fp8row"),
        ({"config_groups": {"0": {"weights": FLOAT8, "input_activations": None}}}, "fp8_weights_only"),
        ({"quant_method": "awq", "bits": 4}, "4_bit_awq"),
        ({"quant_algo": "NVFP4"}, "nvfp4"),
        ({"quant_algo": "W4A16_NVFP4"}, "w4a16_nvfp4"),
    ],
)
def test_a_quantized_checkpoint_is_served_only_under_its_own_format(stated, name, tmp_path):
    beside = "quant_algo" in stated
    (tmp_path / "config.json").write_text(json.dumps({} if beside else {"quantization_config": stated}))
    if beside:
        (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": stated}))
    words = ["infer.serve=vllm", f"model.source={tmp_path}"]
    job = job_of(*words)
    assert job.config["precision"] == {"name": name} and not job.server.launch.precision_arguments
    assert f"which is {name}" in job_of(*words, "precision=bf16").refusal


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run infer.serve=vlm model=tiny", "vllm"),
        ("run infer.serve=../config model=tiny", "unknown server"),
        ("run infer.serve=vllm", "needs a model"),
        ("run infer.serve=llama_cpp model=llama31_8b", "model.source=FILE.gguf"),
        ("run infer.serve=vllm model=deepseek_v3", "model.weights=random downloads no weights"),
        ("run infer.serve=vllm model=tiny model.source=.", "does not go with"),
        ("run infer.serve=vllm model=tiny model.layers=1", "would do nothing"),
        ("run infer.serve=vllm model=tiny infer.kv_cache=fp8", "infer.serve_args"),
        ("run infer.serve=vllm model=tiny precision=nvfp4", "turns these weights into"),
        ("run infer.serve=vllm model=tiny device=cpu gpus=2", "splits the model"),
        ("run infer.serve=vllm model=tiny infer.serve_args=[--quant,awq]", "would change what the result says"),
        ("run infer.serve=vllm model=tiny infer.serve_args=['--tensor_parallel_size=2']", "would change"),
        ("run infer.serve=vllm model=tiny infer.serve_args=[--api-key,abc]", "may hold no key"),
        ("run infer.serve=vllm model=tiny infer.serve_context=100", "holds 256 tokens"),
        ("run infer.serve=vllm model=qwen3_8b infer.input_len=50000", "40,960 positions"),
        ("run infer.serve=vllm model=tiny infer.endpoint=http://127.0.0.1:1", "Set one to null"),
        ("run infer.serve_args=[--a]", "it needs infer.serve"),
        ("plan infer.serve=vllm model=tiny", "cannot plan"),
        ("submit slurm infer.serve=vllm model=tiny hardware=a100 precision=fp8cs --dry-run", "compute capability 8.9"),
    ],
)
def test_bad_input_starts_and_stores_nothing(words, said, store, capsys):
    assert main(words.split()) == 2
    assert said in " ".join(capsys.readouterr().err.split()) and not store.exists()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("command: vllm serve", "No shell"),
        ("command: [a, --port, {port}]", "put quotes"),
        ('command: [a, "{model}", "{prot}"]', "unknown placeholder"),
        ('command: [a, "{model}"]', "must pass {port}"),
        ("comand: []", "unknown key"),
        ('command: [a, "{model}", "{port}"]', "cannot make random weights"),
    ],
)
def test_a_bad_template_is_named(text, said, tmp_path):
    (tmp_path / "serve").mkdir()
    (tmp_path / "serve/mine.yaml").write_text(text)
    assert said in job_of("infer.serve=mine", "model=tiny", config_dir=str(tmp_path)).refusal


def test_a_server_is_sized_for_the_longest_conversation():
    first = Request(0, 10, None, messages=(("user", "x" * 100),))
    requests = [first, Request(1, 20, None, 30, turn=1), Request(2, 5, None), Request(3, 5, None, 150)]
    assert longest_request(requests, 50, len)[0] == 160
    job = job_of("infer.serve=vllm", "model=tiny", "infer.turns=4", "infer.rate=100")
    assert command_for(job.server, Prompts()).values.items() >= {"context": 1280, "concurrency": 256}.items()


def test_a_server_is_sized_for_a_datasets_longest_prompt(tmp_path):
    (path := tmp_path / "prompts.txt").write_text("Why is the sky blue?\n" + "word " * 1000)
    (tmp_path / "config.json").write_text("{}")
    job = job_of("infer.serve=vllm", f"model.source={tmp_path}", f"infer.dataset={path}")
    assert command_for(job.server, Prompts()).values["context"] == 2816


def test_real_text_needs_a_real_tokenizer(tmp_path):
    (path := tmp_path / "prompts.txt").write_text("Why is the sky blue?\n" * 100)
    with pytest.raises(InputError, match="no tokenizer for real text"):
        command_for(job_of("infer.serve=vllm", "model=tiny", f"infer.dataset={path}").server, Prompts())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["llama31_8b", "mistral_7b", "mixtral_8x7b", "phi4_14b", "qwen25_7b", "qwen3_0_6b", "qwen3_30b_a3b"]
)
def test_transformers_builds_the_shipped_model_from_its_folder(name, tmp_path):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    import harness

    write_model(
        folder := tmp_path / "model", job_of("infer.serve=vllm", f"model={name}").server.launch.model_config, {}
    )
    config, tokenizer = AutoConfig.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    assert type(model).__name__ == config.architectures[0]
    assert model.num_parameters() == harness.plan(f"model={name}", "hardware=b200").metrics["params_total"]
    text = Prompts().text(50)
    ids = tokenizer.encode(text)
    assert (
        len(ids) == 50 and tokenizer.decode(ids).strip() == text and tokenizer.decode([config.vocab_size - 1]).strip()
    )
    assert text in tokenizer.apply_chat_template([{"role": "user", "content": text}], tokenize=False)
