import socket

import pytest

from harness.config.errors import InputError
from harness.config.hub import ModelFiles
from harness.data.tokenize import open_tokenizer
from harness.workloads.server.prompts import WORDS, Prompts
from tests.support.llama_server import SOURCE, llama_server, write_gguf
from tests.support.programs import harness_json, require_program, unavailable


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    require_program("llama-server")
    try:
        write_gguf(path := tmp_path_factory.mktemp("llama") / "model.gguf")
    except InputError as error:
        unavailable(str(error))
    yield path
    path.unlink()


@pytest.mark.slow
def test_the_harness_starts_a_real_server_reads_its_queue_and_stops_it(model, store):
    job = ["infer.serve=llama_cpp", f"model.source={model}", "device=cpu", "infer.serve_args=[--threads,1]"]
    job += ["infer.input_len=16", "infer.output_len=4", "infer.requests=4", "infer.concurrency=4", "infer.warmup=0"]
    result = harness_json("run", *job, "infer.serve_concurrency=1", "infer.metrics_period_s=0.02")
    metrics, command = result["metrics"], result["method"]["server"]["command"]
    assert (metrics["requests_ok"], metrics["input_len_mean"], metrics["output_len_mean"]) == (4, 16, 4)
    assert result["config"]["precision"] == {"name": "fp16"} and result["system"]["framework_version"]
    assert 1 <= metrics["server_queue_peak"] <= 3 and "listening" in (store / result["id"] / "server.log").read_text()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(command[command.index("--port") + 1])))


@pytest.mark.slow
def test_a_real_server_gives_exact_lengths_with_and_without_a_tokenizer(model):
    program = require_program("llama-server")
    prompts = Prompts(open_tokenizer(ModelFiles("data.tokenizer", SOURCE)))
    assert [word for word in WORDS if prompts.count(f"{word} {word}") != 2] == []
    with llama_server(program, model) as url:
        job = ["run", f"infer.endpoint={url}", "infer.output_len=4", "infer.concurrency=2", "infer.requests=4"]
        job += ["infer.warmup=0"]
        ids = harness_json(*job, "infer.input_len=12", f"data.tokenizer={SOURCE}")
        chat = harness_json(*job, "infer.input_len=42", "infer.api=chat")
        too_long = harness_json(*job, "infer.input_len=4000", status=1)
    for result, kind, length in ((ids, "token ids", 12), (chat, "random words", 42)):
        metrics = result["metrics"]
        assert (result["config"]["infer"]["served_model"], result["method"]["prompts"]) == ("smol", kind)
        assert (metrics["requests_ok"], metrics["input_len_mean"], metrics["output_len_mean"]) == (4, length, 4)
        assert 0 < metrics["ttft_ms"]["p50"] < metrics["e2e_ms"]["p50"] and metrics["tpot_ms"]["p50"] > 0
    assert "prefix_cache" in chat["flags"]  # the template's system prompt, which is half of so short a request
    assert "http_4xx" in too_long["error"] and "context" in too_long["error"]
