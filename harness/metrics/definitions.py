"""Each metric's name, title, unit and better direction, for the terminal, the exports and the dashboard.

A title is written as it stands within a sentence. docs/reference.md says how each metric is measured.
"""

from typing import Literal, NamedTuple


class Unit(NamedTuple):
    symbol: str = ""
    size: float = 1  # of one shown unit, in stored ones


UNITS = {
    "number": Unit(),
    "compact": Unit(),  # a count that runs to billions
    "share": Unit(),  # 0 to 1, shown as a percentage
    "usd": Unit("USD"),
    "days": Unit("days"),
    "s": Unit("s"),
    "ms": Unit("ms"),
    "bytes": Unit("GiB", 2**30),
    "w": Unit("W"),
    "j": Unit("J"),
    "kwh": Unit("kWh"),
    "mwh": Unit("MWh"),
    "c": Unit("C"),
    "mhz": Unit("MHz"),
    "db": Unit("dB"),
    "tflops": Unit("TFLOP/s"),
    "gb_per_s": Unit("GB/s"),
    "text": Unit(),  # words, a list of them, or yes and no
    "records": Unit(),  # a short table
    "series": Unit(),  # one that grows with the run's length
}
Better = Literal["higher", "lower"]
HIGHER: Better = "higher"
LOWER: Better = "lower"


class Metric(NamedTuple):
    title: str
    unit: str  # a key of UNITS
    better: Better | None = None
    heading: str = ""  # of a narrow column, where the title is too long
    digits: str = ",.0f"  # the format of a table's cell


_TRAINING = {
    "tokens_per_s": Metric("tokens/s", "number", HIGHER),
    "tokens_per_s_ci95": Metric("tokens/s, 95% interval", "number"),
    "tokens_per_s_per_gpu": Metric("tokens/s per GPU", "number", HIGHER, "tokens/s/GPU"),
    "tokens_per_step": Metric("tokens a step", "number"),
    "real_tokens_per_s": Metric("tokens/s without padding", "number", HIGHER),
    "trained_tokens_per_s": Metric("trained tokens/s", "number", HIGHER),
    "packing_efficiency": Metric("packing efficiency", "share", HIGHER, digits=".1%"),
    "trained_share": Metric("share of tokens trained on", "share"),
    "examples": Metric("examples", "number"),
    "examples_cut": Metric("examples cut", "number"),
    "example_len_mean": Metric("mean tokens an example", "number"),
    "step_time_s": Metric("step time", "s", LOWER),
    "step_time_median_s": Metric("step time, median", "s", LOWER),
    "step_time_p90_s": Metric("step time, p90", "s", LOWER),
    "step_time_p99_s": Metric("step time, p99", "s", LOWER),
    "step_time_std_s": Metric("step time, standard deviation", "s", LOWER),
    "steps_measured": Metric("steps measured", "number"),
    "window_s": Metric("measured window", "s"),
    "data_wait_s": Metric("wait for data", "s", LOWER),
    "slowdown_by_rank": Metric("time for equal work over the others', by rank", "number"),
    "setup_s": Metric("set-up", "s", LOWER),
    "warmup_s": Metric("warm-up", "s", LOWER),
    "compile_s": Metric("compiling", "s", LOWER),
    "losses": Metric("loss", "series", LOWER),
}
_MODEL = {
    "params_total": Metric("parameters", "compact"),
    "params_active": Metric("active parameters", "compact"),
    "params_trainable": Metric("trainable parameters", "compact"),
    "flops_per_token": Metric("FLOPs per token", "compact"),
    "model_tflops_per_gpu": Metric("model TFLOP/s per GPU", "number", HIGHER),
    "mfu": Metric("MFU", "share", HIGHER, digits=".1%"),
    "mfu_bf16": Metric("MFU against bf16", "share", HIGHER),
    "quantized_gemms": Metric("quantized GEMMs", "number"),
    "quantized_flops_share": Metric("quantized share of FLOPs", "share"),
    "quantization_snr_db": Metric("signal to noise", "db", HIGHER),
}
_DEVICE = {
    "peak_memory_bytes": Metric("peak memory", "bytes", LOWER, "GiB", ".2f"),
    "peak_reserved_bytes": Metric("reserved memory", "bytes", LOWER),
    "nvml_memory_bytes": Metric("memory in use", "bytes", LOWER),
    "power_w": Metric("power per GPU", "w", LOWER, "W", ".0f"),
    "power_peak_w": Metric("peak power", "w", LOWER),
    "module_power_w": Metric("module power", "w", LOWER),
    "energy_j": Metric("energy", "j", LOWER),
    "energy_sampled_j": Metric("energy from samples", "j", LOWER),
    "energy_method": Metric("energy method", "text"),
    "tokens_per_joule": Metric("tokens per joule", "number", HIGHER, "tokens/J", ",.2f"),
    "temperature_peak_c": Metric("peak temperature", "c", LOWER),
    "sm_clock_mhz": Metric("SM clock", "mhz"),
    "memory_clock_mhz": Metric("memory clock", "mhz"),
    "throttle_reasons": Metric("throttle reasons", "text"),
    "other_processes": Metric("other processes", "number", LOWER),
}
_INFERENCE = {
    "output_tokens_per_s": Metric("output tokens/s", "number", HIGHER),
    "output_tokens_per_s_per_gpu": Metric("output tokens/s per GPU", "number", HIGHER),
    "total_tokens_per_s": Metric("total tokens/s", "number", HIGHER),
    "total_tokens_per_s_per_gpu": Metric("total tokens/s per GPU", "number", HIGHER),
    "tokens_per_s_per_user": Metric("tokens/s per user", "number", HIGHER),
    "requests_per_s": Metric("requests/s", "number", HIGHER),
    "ttft_ms": Metric("time to first token", "ms", LOWER, "TTFT ms", ",.1f"),
    "ttft_from_due_ms": Metric("TTFT from the timetable", "ms", LOWER),
    "first_answer_ms": Metric("time to first answer", "ms", LOWER),
    "tpot_ms": Metric("time per output token", "ms", LOWER, "TPOT ms", ",.2f"),
    "chunk_gap_ms": Metric("gap between chunks", "ms", LOWER),
    "e2e_ms": Metric("end-to-end time", "ms", LOWER),
    "e2e_from_due_ms": Metric("end-to-end time from the timetable", "ms", LOWER),
    "within_limits_share": Metric("within the limits", "share", HIGHER),
    "requests_within_limits_per_s": Metric("requests/s within the limits", "number", HIGHER),
    "requests_ok": Metric("requests finished", "number"),
    "requests_failed": Metric("requests failed", "number", LOWER),
    "failures": Metric("failures", "records"),
    "input_tokens": Metric("input tokens", "number"),
    "output_tokens": Metric("output tokens", "number"),
    "input_len_mean": Metric("input length", "number", heading="in"),
    "output_len_mean": Metric("output length", "number", heading="out"),
    "cached_prompt_share": Metric("prompt tokens cached", "share"),
    "concurrency_mean": Metric("requests in flight", "number"),
    "usd_per_million_tokens": Metric("cost per million tokens", "usd", LOWER),
    "joules_per_million_tokens": Metric("energy per million tokens", "j", LOWER),
    "energy_per_token_j": Metric("energy per token", "j", LOWER),
    "client_lag_ms": Metric("client's lag", "ms", LOWER),
    "client_busy_share": Metric("client's busy share", "share", LOWER),
    "server_startup_s": Metric("server's start-up", "s", LOWER),
    "server_queue_mean": Metric("server's queue", "number", LOWER),
    "server_queue_peak": Metric("server's longest queue", "number", LOWER),
    "server_running_mean": Metric("requests running in the server", "number"),
    "server_kv_cache_share_mean": Metric("server's KV cache use", "share"),
    "server_kv_cache_share_peak": Metric("server's peak KV cache use", "share"),
    "server_prefix_hit_share": Metric("server's prefix-cache hits", "share"),
    "server_preemptions": Metric("server's preemptions", "number", LOWER),
    "server_draft_tokens_accepted": Metric("draft tokens accepted", "number"),
    "server_draft_accepted_share": Metric("share of draft tokens accepted", "share", HIGHER),
    "decode_step_ms": Metric("decode step", "ms", LOWER),
    "decode_gb_per_s": Metric("decode reads", "gb_per_s", HIGHER),
    "memory_bandwidth_share": Metric("share of memory bandwidth", "share", HIGHER),
    "experts_read_mean": Metric("experts read", "number"),
    "experts_read_if_uniform": Metric("experts read with even routing", "number"),
    "weight_bytes_per_gpu": Metric("weights per GPU", "bytes", LOWER),
    "cache_bytes_per_gpu": Metric("KV cache per GPU", "bytes", LOWER),
    "max_concurrency": Metric("most that fit", "number", HIGHER),
}
_GOODPUT = {
    "goodput": Metric("goodput", "share", HIGHER, digits=".1%"),
    "google_goodput": Metric("goodput by Google's formula", "share", HIGHER),
    "wall_s": Metric("wall time", "s", LOWER),
    "productive_s": Metric("productive time", "s"),
    "badput_s": Metric("time lost, by cause", "s", LOWER),
    "effective_tokens_per_s": Metric("tokens/s after losses", "number", HIGHER),
    "restarts": Metric("restarts", "number", LOWER),
    "steps_lost": Metric("steps lost", "number", LOWER),
    "faults": Metric("faults", "records"),
    "timeline": Metric("timeline", "series"),
    "save_cost_s": Metric("cost of a save", "s", LOWER),
    "fault_cost_s": Metric("cost of a fault", "s", LOWER),
    "recovery_cost_s": Metric("cost of a recovery", "s", LOWER),
    "checkpoint_bytes": Metric("checkpoint size", "bytes", LOWER),
    "lost_energy_j": Metric("energy lost to faults", "j", LOWER),
    "productive_energy_j": Metric("productive energy", "j"),
    "projected_goodput": Metric("goodput of a long job", "records"),
}
_PROFILE = {
    "step_breakdown_s": Metric("step breakdown", "s"),
    "prefill_breakdown_s": Metric("prefill breakdown", "s"),
    "rank_breakdowns": Metric("step breakdown by rank", "records"),
    "profiled_step_s": Metric("profiled step", "s", LOWER),
    "profiling_slowdown": Metric("slowdown from profiling", "share", LOWER),
    "step_phases_s": Metric("step phases", "s"),
    "communication_hidden_share": Metric("communication hidden", "share", HIGHER),
    "host_wait_s": Metric("wait for the host", "s", LOWER),
    "gemm_tflops": Metric("achieved GEMM rate", "tflops", HIGHER),
    "heaviest_kernels": Metric("heaviest kernels", "records"),
    "fallback_kernels": Metric("fallback kernels", "records"),
    "unclassified_kernels": Metric("unclassified kernels", "records"),
    "unclassified_s": Metric("time in unclassified kernels", "s", LOWER),
}
_BENCH = {
    "matmul_tflops": Metric("GEMM rate", "tflops", HIGHER, "matmul TFLOP/s", ",.4g"),
    "matmul_share_of_peak": Metric("GEMM share of the peak", "share", HIGHER),
    "memory_gb_per_s": Metric("memory bandwidth", "gb_per_s", HIGHER, "memory GB/s", ",.4g"),
    "all_reduce_bus_gb_per_s": Metric("all-reduce", "gb_per_s", HIGHER, "all-reduce bus GB/s", ",.4g"),
    "all_to_all_bus_gb_per_s": Metric("all-to-all", "gb_per_s", HIGHER, "all-to-all bus GB/s", ",.4g"),
    "all_reduce_16gib_bus_gb_per_s": Metric("all-reduce of 16 GiB", "gb_per_s", HIGHER, digits=",.4g"),
    "all_gather_bus_gb_per_s": Metric("all-gather", "gb_per_s", HIGHER, digits=",.4g"),
    "reduce_scatter_bus_gb_per_s": Metric("reduce-scatter", "gb_per_s", HIGHER, digits=",.4g"),
    "broadcast_bus_gb_per_s": Metric("broadcast", "gb_per_s", HIGHER, digits=",.4g"),
    "reduce_bus_gb_per_s": Metric("reduce", "gb_per_s", HIGHER, digits=",.4g"),
    "gather_bus_gb_per_s": Metric("gather", "gb_per_s", HIGHER, digits=",.4g"),
    "scatter_bus_gb_per_s": Metric("scatter", "gb_per_s", HIGHER, digits=",.4g"),
    "send_receive_bus_gb_per_s": Metric("send and receive", "gb_per_s", HIGHER, digits=",.4g"),
    "all_to_all_v_bus_gb_per_s": Metric("uneven all-to-all", "gb_per_s", HIGHER, digits=",.4g"),
    "hypercube_bus_gb_per_s": Metric("hypercube exchange", "gb_per_s", HIGHER, digits=",.4g"),
    "bus_gb_per_s_by_size": Metric("bus bandwidth by size", "series"),
    "host_to_device_gb_per_s": Metric("copy from the host", "gb_per_s", HIGHER, digits=",.4g"),
    "device_to_host_gb_per_s": Metric("copy to the host", "gb_per_s", HIGHER, digits=",.4g"),
    "within_node_gb_per_s": Metric("links within a node", "gb_per_s", HIGHER),
    "between_nodes_gb_per_s": Metric("links between nodes", "gb_per_s", HIGHER),
    "outliers": Metric("outliers", "text"),
    "nodes": Metric("nodes", "number"),
    "nvlink_domains": Metric("NVLink domains", "number"),
    "sharp": Metric("SHARP asked for", "text"),
    "algorithms_limited": Metric("NCCL's algorithms limited", "text"),
    "pcie_generation": Metric("PCIe generation", "number"),
    "host_memory_near": Metric("host memory near the GPU", "text"),
}
_PLAN = {
    "memory_bytes_per_gpu": Metric("memory per GPU", "bytes", LOWER),
    "memory_parts_bytes": Metric("memory by part", "bytes"),
    "state_bytes_per_gpu": Metric("weights, gradients and optimizer per GPU", "bytes", LOWER),
    "capacity_bytes_per_gpu": Metric("quoted memory", "bytes"),
    "usable_bytes_per_gpu": Metric("usable memory", "bytes"),
    "capacity_note": Metric("capacity", "text"),
    "memory_verdict": Metric("memory verdict", "text", heading="memory"),
    "fits": Metric("fits", "text"),
    "launches_per_step": Metric("launches", "number", LOWER),
    "step_parts_s": Metric("step time by part", "s"),
    "extrapolations": Metric("extrapolates", "text"),
    "expected_goodput": Metric("expected goodput", "share", HIGHER, "goodput"),
    "days_to_train": Metric("total time to train", "days", LOWER, "ideal days"),
    "cost_usd": Metric("total cost to train", "usd", LOWER, "ideal USD"),
    "energy_mwh": Metric("rated energy to train", "mwh", LOWER, "ideal MWh"),
    "days_to_train_after_failures": Metric("time to train after failures", "days", LOWER, "days"),
    "cost_usd_after_failures": Metric("cost to train after failures", "usd", LOWER, "USD"),
    "energy_mwh_after_failures": Metric("rated energy after failures", "mwh", LOWER, "MWh"),
    "expected_minutes": Metric("expected minutes", "number", LOWER, "minutes"),
    "time_limit_min": Metric("time limit in minutes", "number", heading="limit"),
    "gpu_hours": Metric("GPU-hours to run", "number", LOWER, "GPU-hours", ",.1f"),
    "gpu_hours_at_limit": Metric("GPU-hours at the time limit", "number", LOWER),
    "run_cost_usd": Metric("cost to run", "usd", LOWER, "USD"),
    "run_cost_usd_at_limit": Metric("cost at the time limit", "usd", LOWER),
    "scaling": Metric("on more GPUs", "records"),
    "layouts": Metric("layouts that fit", "records"),
    "within_budget": Metric("within the budget", "text"),
    "budget_jobs": Metric("jobs for the budget", "records"),
    "cheapest_of_sweep": Metric("cheapest of the sweep", "text"),
    "output_tokens_per_s_bound": Metric("most output tokens/s", "number", HIGHER),
    "ttft_ms_bound": Metric("least time to first token", "ms", LOWER, "least TTFT ms"),
    "tpot_ms_bound": Metric("least time per output token", "ms", LOWER, "least TPOT ms"),
    "usd_per_million_tokens_bound": Metric("least cost per million tokens", "usd", LOWER),
    "bound_by": Metric("bound by", "text"),
    "limits_out_of_reach": Metric("out of reach", "text"),
}
_DERIVED = {  # from results, and stored in none
    "loss": Metric("loss", "number", LOWER),
    "loss_gap": Metric("loss gap", "share", LOWER),
    "spread": Metric("run-to-run spread", "share", LOWER),
    "efficiency": Metric("scaling efficiency", "share", HIGHER),
    "energy_to_train": Metric("total energy to train", "kwh", LOWER),
}
METRICS = _TRAINING | _MODEL | _DEVICE | _INFERENCE | _GOODPUT | _PROFILE | _BENCH | _PLAN | _DERIVED
_COMPANIONS = {
    ("_band", "error band"): (
        "tokens_per_s_per_gpu", "days_to_train", "cost_usd", "days_to_train_after_failures", "cost_usd_after_failures",
    ),
    ("_by_rank", "by rank"): (
        "matmul_tflops", "memory_gb_per_s", "within_node_gb_per_s", "between_nodes_gb_per_s",
        "host_to_device_gb_per_s", "device_to_host_gb_per_s", "sm_clock_mhz",
    ),
}  # fmt: skip
METRICS |= {
    name + suffix: Metric(f"{METRICS[name].title}, {words}", METRICS[name].unit)
    for (suffix, words), names in _COMPANIONS.items()
    for name in names
}


def metric_of(key: str) -> Metric:
    """A key may name a statistic too, as `ttft_ms.p50` does."""
    return METRICS[key.partition(".")[0]]


def title(key: str) -> str:
    return metric_of(key).title


def heading(key: str) -> str:
    return metric_of(key).heading or title(key)


def unit_of(key: str) -> Unit:
    return UNITS[metric_of(key).unit]
