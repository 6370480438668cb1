import csv
import threading

import pytest

import harness
from harness.cli.main import main
from harness.metrics.prometheus import SERVER_READINGS, ServerSeries, read_page
from harness.metrics.readings import Missing
from tests.support.fake_server import with_pages
from tests.support.openai_server import Server, answer

SMALL = ("infer.input_len=16", "infer.output_len=4", "infer.requests=4", "infer.metrics_period_s=0.02")


def readings_of(*pages, chunk=7):
    series = ServerSeries()
    for index, text in enumerate(page.encode() for page in pages):
        chunks = [text[at : at + chunk] for at in range(0, len(text), chunk)]
        series.add(index, read_page(chunks, "m"), under_load=0 < index < len(pages) - 1)
    return series.readings(None)


def test_engines_add_up_and_other_models_and_bad_lines_are_left_out():
    def page(waiting, hits):
        return (
            "# HELP vllm:num_requests_waiting 9\n"
            f'vllm:num_requests_waiting{{engine="0",model_name="m"}} {waiting}\r\n'
            f'vllm:num_requests_waiting{{model_name="m",engine="1",note="a \\" }} 5"}} {waiting}.0 1700000000\n'
            'vllm:num_requests_waiting{model_name="other"} 100\n'
            'vllm:num_requests_waiting_by_reason{model_name="m"} 100\n'
            "vllm:num_requests_running NaN\nvllm:num_requests_running{\nvllm:num_requests_running +Inf\n"
            'vllm:kv_cache_usage_perc{engine="0"} 0.25\nvllm:kv_cache_usage_perc{engine="1"} 0.75\n'
            f"vllm:prefix_cache_hits_created 1e9\nvllm:prefix_cache_hits_total {hits:e}\n"
            f"vllm:prefix_cache_queries_total {4 * hits + 7}\nvllm:num_preemptions_total 3"
        )

    found = readings_of(page(50, 1000), page(1, 1010), page(3, 1020), page(50, 1030))
    expected = {
        "queue_mean": 4,
        "queue_peak": 6,
        "kv_cache_share_mean": 0.5,
        "prefix_hit_share": 0.25,
        "preemptions": 0,
    }
    assert {name: found[f"server_{name}"] for name in expected} == expected
    assert isinstance(found["server_running_mean"], Missing) and isinstance(
        found["server_draft_accepted_share"], Missing
    )
    assert "fell" in readings_of(page(0, 100), page(0, 5), page(0, 200))["server_prefix_hit_share"].reason


def test_sglangs_ranks_and_priorities_count_once_and_a_late_counter_from_zero():
    queue = "".join(
        f'sglang:num_queue_reqs{{dp_rank="{dp}",tp_rank="{tp}",priority="{priority}"}} 2\n'
        for dp in "01"
        for tp in "01"
        for priority in ("", "1")
    )
    late = 'sglang:prompt_tokens_total 110\nsglang:cached_tokens_total{cache_source="device"} 40\n'
    found = readings_of("sglang:prompt_tokens_total 10\n", f"{queue}sglang:spec_accept_rate 0.6\n", late)
    assert [found[f"server_{name}"] for name in ("queue_mean", "prefix_hit_share", "draft_accepted_share")] == [
        4,
        0.4,
        0.6,
    ]


def test_llama_cpp_counts_cached_tokens_apart():
    page = "llamacpp:prompt_tokens_total {}\nllamacpp:prompt_tokens_cached_total {}\n"
    assert readings_of(page.format(5, 5), page.format(15, 35))["server_prefix_hit_share"] == 0.75


def test_counters_cover_the_measured_requests_alone(store, capsys):
    sampled = threading.Semaphore(0)

    def page():
        sampled.release()
        sent = len(server.requests)
        drafts = f"trtllm_spec_decode_num_draft_tokens_total {4 * sent}\n"
        return (
            f"trtllm_num_requests_waiting 2\n{drafts}trtllm_spec_decode_num_accepted_tokens_total {3 * sent}\n".encode()
        )

    def respond(request):
        for _ in range(3 * measuring.is_set()):
            assert sampled.acquire(timeout=60)
        return answer(request)

    measuring = threading.Event()
    pages = {"/metrics": lambda: measuring.set() or b"[]", "/prometheus/metrics": page}
    with with_pages(Server(respond), pages) as server:
        result = harness.run(f"infer.endpoint={server.url}", *SMALL)
    metrics = result.metrics
    assert len(server.requests) > 4 and (metrics["server_draft_tokens_accepted"], metrics["server_queue_peak"]) == (
        12,
        2,
    )
    with (store / result.id / "server_metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["draft_tokens"], rows[-1]["draft_tokens"], rows[-1]["preemptions"]) == ("0.0", "16.0", "")
    assert main(["show", "latest"]) == 0
    shown = capsys.readouterr().out
    assert "2.0 waiting" in shown and "75.0%" in shown and "do not have it" in shown


@pytest.mark.parametrize(
    ("page", "said"),
    [
        (None, "status 404"),
        (b"\xff\x00<html>", "no metric that the harness knows"),
        (b"x" * (17 << 20), "past the limit of 16 MiB"),
        (b"vllm:num_requests_waiting 1\n" * 3000, "past the limit of 2,000 series"),
    ],
    ids=["none", "malformed", "huge", "many"],
)
def test_a_page_that_cannot_be_used_leaves_the_run_sound(page, said, store):
    with with_pages(Server(), {"/metrics": page}) as server:
        result = harness.run(f"infer.endpoint={server.url}", *SMALL)
    assert result.status == "ok" and all(said in result.missing[name] for name in SERVER_READINGS)
    assert not (store / result.id / "server_metrics.csv").exists()
