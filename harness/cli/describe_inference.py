"""The lines that describe an inference run."""

from collections.abc import Iterator

from harness.metrics.definitions import title
from harness.results.record import Result
from harness.results.table import job_title, text
from harness.results.traffic import from_a_file, traffic_words


def _spread(metric: str) -> tuple[str, ...]:
    return tuple(f"{name} {{{metric}[{name}]:,.2f}} ms" for name in ("p50", "mean", "p90", "p99"))


INFERENCE_LINES: dict[str, tuple[str, ...]] = {
    "requests": ("{requests_ok:,} finished", "{requests_failed:,} failed", "{concurrency_mean:,.1f} in flight"),
    "tokens a request": ("{input_len_mean:,.1f} in", "{output_len_mean:,.1f} out"),
    title("cached_prompt_share"): ("{cached_prompt_share:.1%}",),
    title("output_tokens_per_s"): ("{output_tokens_per_s:,.1f}", "{output_tokens_per_s_per_gpu:,.1f} per GPU"),
    title("total_tokens_per_s"): ("{total_tokens_per_s:,.1f}", "{total_tokens_per_s_per_gpu:,.1f} per GPU"),
    title("tokens_per_s_per_user"): ("{tokens_per_s_per_user:,.1f}",),
    title("ttft_ms"): _spread("ttft_ms"),
    title("ttft_from_due_ms"): _spread("ttft_from_due_ms"),
    title("first_answer_ms"): _spread("first_answer_ms"),
    title("tpot_ms"): _spread("tpot_ms"),
    title("chunk_gap_ms"): _spread("chunk_gap_ms"),
    title("e2e_ms"): _spread("e2e_ms"),
    title("within_limits_share"): ("{within_limits_share:.1%} of requests",),
    title("client_lag_ms"): _spread("client_lag_ms"),
    title("decode_gb_per_s"): ("{decode_gb_per_s:,.1f} GB/s per GPU", "{memory_bandwidth_share:.1%} of the peak"),
    title("experts_read_mean"): (
        "{experts_read_mean:.1f} a layer and step",
        "{experts_read_if_uniform:.1f} if routing were even",
    ),
    "weights and KV cache": ("{weight_gib_per_gpu:.2f} GiB", "{cache_gib_per_gpu:.2f} GiB per GPU"),
    title("max_concurrency"): ("{max_concurrency:,} requests",),
    title("usd_per_million_tokens"): ("${usd_per_million_tokens:,.4g}, of output",),
    title("joules_per_million_tokens"): ("{joules_per_million_tokens:,.0f} J",),
}


def inference_title(result: Result) -> str:
    setting = result.setting
    if endpoint := setting("infer.endpoint"):
        return f"{setting('infer.served_model') or 'the model'} at {endpoint} ({result.basis})"
    return f"serving {job_title(result)}"


def traffic_lines(result: Result) -> Iterator[tuple[str, str]]:
    def infer(name: str) -> str:
        return text(result.setting(f"infer.{name}"))

    if backend := result.setting("backend"):
        yield "backend", text(backend)
    load = f"{infer('rate')} requests/s, at most " if result.setting("infer.rate") else ""
    if traced := result.setting("infer.trace"):
        load = "on its timetable, at most "
    lengths = f"{infer('input_len')} in, {infer('output_len')} out"
    if from_a_file(result):
        lengths = f"the first {infer('requests')} requests of {infer('trace' if traced else 'dataset')}"
    asked = f"{lengths}, {load}{infer('concurrency')} at a time".removesuffix(", - at a time")
    yield "asked for", asked + (f", for {infer('duration_s')} s" if result.setting("infer.duration_s") else "")
    if words := traffic_words(result):
        yield "traffic", text(", ".join(words))
    if isinstance(headers := result.setting("infer.headers"), dict) and headers:
        yield "headers", text(", ".join(f"{name} from ${variable}" for name, variable in headers.items()))
    limits = (f"{name} {infer(f'{name}_limit_ms')} ms" for name in ("ttft", "tpot", "e2e"))
    if stated := [limit for limit in limits if not limit.endswith("- ms")]:
        yield "limits", ", ".join(stated)
    if isinstance(failures := result.metrics.get("failures"), dict) and failures:
        yield title("failures"), ", ".join(f"{text(count)} {text(cause)}" for cause, count in failures.items())
