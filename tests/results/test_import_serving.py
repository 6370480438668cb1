import json

import pytest

from harness.config.errors import InputError
from tests.support.importing import read

SGLANG = {"backend": "sglang", "completed": 10, "duration": 5, "total_input_tokens": 300, "total_output_tokens": 200}
SGLANG |= {"random_input_len": 30, "random_output_len": 99, "median_e2e_latency_ms": 70}


@pytest.mark.parametrize(
    ("dataset", "lengths", "flags"),
    [
        ({"dataset_name": "sharegpt", "sharegpt_output_len": None}, (None, None), []),
        ({"dataset_name": "sharegpt", "sharegpt_output_len": 20}, (None, 20), []),
        ({"dataset_name": "random-ids"}, (30, 99), ["short_output"]),
    ],
)
def test_sglang_asked_only_for_the_lengths_of_its_dataset(tmp_path, dataset, lengths, flags):
    (run,) = read(tmp_path, json.dumps(SGLANG | dataset))
    assert (run.setting("infer.input_len"), run.setting("infer.output_len")) == lengths
    assert (run.flags, run.metrics["e2e_ms"]["p50"]) == (flags, 70)


@pytest.mark.parametrize(
    ("config", "input_len"),
    [
        ({"perf_analyzer": {"stimulus": {"concurrency": 4}}, "input": {"synthetic_tokens": {"mean": 550}}}, 550),
        (
            {
                "perf_analyzer": {"stimulus": {"concurrency": 4}},
                "input": {"file": "a", "synthetic_tokens": {"mean": 5}},
            },
            None,
        ),
        ({"subcommand": "profile", "concurrency": 4, "synthetic_input_tokens_mean": 60, "output_tokens_mean": -1}, 60),
    ],
)
def test_genai_perf(tmp_path, config, input_len):
    export = {"request_throughput": {"avg": 2}, "output_token_throughput": {"avg": 90}, "input_config": config}
    (run,) = read(tmp_path, json.dumps(export))
    assert (run.system["framework"], run.metrics["output_tokens_per_s"], run.status) == ("genai-perf", 90, "ok")
    assert (run.setting("infer.concurrency"), run.setting("infer.input_len")) == (4, input_len)


def test_aiperfs_csv_and_its_telemetry(tmp_path):
    export = (
        'Metric,avg,p50\nTime to First Token (ms),"1,200.50",900.00\n\n'
        "Metric,Value\nRequest Count,7.00\nRequest Throughput (requests/sec),0.02\n"
        "Output Token Throughput (tokens/sec),20.00\nTotal Output Sequence Length (tokens),6000.00\n\n"
        "Endpoint,GPU_Index,GPU_UUID,Metric,avg\nh,0,a,GPU Power Usage (W),300\nh,1,b,GPU Power Usage (W),500\n"
    )
    (run,) = read(tmp_path, export, "gpus=2")
    expected = {"output_tokens_per_s": 20, "window_s": 300, "power_w": 400, "energy_per_token_j": 40}
    assert run.metrics.items() >= expected.items() and run.metrics["ttft_ms"]["mean"] == 1200.5
    assert "power of 2 GPUs" in read(tmp_path, export, "gpus=1")[0].missing["power_w"]


def test_printed_tables_each_keep_their_own_load(tmp_path):
    def table(tokens):
        return (
            "==== Serving Benchmark Result ====\nSuccessful requests:  50\nBenchmark duration (s):  20.00\n"
            f"Total generated tokens:  {tokens}\nTotal generated tokens (retokenized):  7\n"
            f"Peak output token throughput (tok/s):  9.00\nMedian E2E Latency (ms):  80.5\n{'=' * 50}\n"
        )

    first, second = read(tmp_path, table(1000) + "Maximum request concurrency: 64\n" + table(4000))
    assert [run.metrics["output_tokens_per_s"] for run in (first, second)] == [50, 200]
    assert [run.setting("infer.concurrency") for run in (first, second)] == [None, 64]
    assert first.metrics["e2e_ms"]["p50"] == 80.5
    with pytest.raises(InputError, match="no line 'Total generated tokens'"):
        read(tmp_path, table(1000).partition("Total")[0])


def test_trtllm_bench(tmp_path):
    report = (
        "Model:\t\torg/demo\nNumber of requests:  100\nAverage Output Length (tokens): 40.0000\n"
        "Total Output Throughput (tokens/sec):  800.0000\nTotal Token Throughput (tokens/sec):  2000.0000\n"
        "Total Latency (ms):  5000.0000\nPer GPU Output Throughput (tps/gpu):  200.0000\n"
        "Average time-to-first-token [TTFT] (ms):  31.0000\n[TTFT] P99    : 55.0000\n"
    )
    (run,) = read(tmp_path, report)
    expected = {"output_tokens_per_s": 800, "total_tokens_per_s": 2000, "output_tokens": 4000, "window_s": 5}
    assert run.metrics.items() >= expected.items()
    assert run.metrics["ttft_ms"] == {"mean": 31, "p50": None, "p90": None, "p99": 55}
    assert (run.setting("gpus"), run.setting("infer.served_model")) == (4, "org/demo")
