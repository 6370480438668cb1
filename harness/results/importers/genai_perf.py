"""What GenAI-Perf's export says of the load. Its figures have the form of AIPerf's, which succeeded it."""

from typing import Any

from harness.results.importers.draft import at, positive

NAME = "genai-perf"


def recognises(document: dict[str, Any]) -> bool:
    config = document.get("input_config")
    own = isinstance(config, dict) and not config.keys().isdisjoint(("perf_analyzer", "subcommand", "service_kind"))
    return own and "request_throughput" in document and "aiperf_version" not in document


def load(config: Any) -> dict[str, Any]:
    """Early versions give the command's arguments, with no sections."""
    stimulus = at(config, "perf_analyzer", "stimulus") or config
    inputs = at(config, "input") or config
    file = at(inputs, "file") or at(inputs, "input_file")
    # The length of synthetic prompts has a default, which is written even when the prompts came from a file.
    synthetic = at(inputs, "prompt_source") or (
        "synthetic" if str(file or "synthetic:").startswith("synthetic:") else ""
    )
    input_len = at(inputs, "synthetic_tokens", "mean") or at(inputs, "synthetic_input_tokens_mean")
    return {
        "infer.served_model": at(config, "model_names", 0) or at(config, "model", 0),
        "infer.concurrency": positive(at(stimulus, "concurrency")),
        "infer.rate": positive(at(stimulus, "request_rate")),
        "infer.input_len": positive(input_len) if synthetic == "synthetic" else None,
        "infer.output_len": positive(at(inputs, "output_tokens", "mean") or at(inputs, "output_tokens_mean")),
    }
