"""The metrics that the page shows, each explained in a line. A run's page and Get Help both read this."""

from typing import NamedTuple

from harness.metrics import definitions


class Metric(NamedTuple):
    title: str
    unit: str  # a key of UNITS in format.js
    method: str  # a section of methods.html
    definition: str
    better: str | None = None


_BY_METHOD = {
    "budget": {
        "days_to_train": "Tokens to train over tokens per second.",
        "cost_usd": "Hours to train x GPUs x the price of a GPU-hour.",
        "energy_to_train": "Tokens to train over tokens per joule. GPUs only.",
    },
    "time": {
        "tokens_per_s": "Global batch x sequence length over the mean step time.",
        "tokens_per_s_ci95": "From the step times. It covers noise in one run.",
        "tokens_per_s_per_gpu": "Training tokens a second over the number of GPUs.",
        "tokens_per_s_per_gpu_band": "The range in which a projection's true rate should lie.",
        "step_time_s": "The mean over the steps after warm-up, data loading included.",
        "step_time_median_s": "Half of the measured steps were quicker.",
        "step_time_p99_s": "99% of the measured steps were quicker.",
        "window_s": "The time that rates and energy cover.",
        "setup_s": "From a rank's start to its first step.",
        "compile_s": "The time in torch.compile.",
    },
    "finetuning": {
        "real_tokens_per_s": "Those of prompts and answers. Plain tokens/s counts whole packs.",
        "trained_tokens_per_s": "Those that the loss covers: the answers.",
        "packing_efficiency": "The share of the packs that examples fill.",
        "trained_share": "The share of the packs that the loss covers.",
        "examples": "Those in the measured window.",
        "examples_cut": "Those of them that were longer than a pack.",
        "example_len_mean": "Prompt and answer together, after any cut.",
        "params_trainable": "All the weights in SFT, and the adapters' in LoRA.",
    },
    "comparing": {
        "spread": "The standard deviation of repeats' throughput over its mean.",
        "loss": "Cross-entropy on a step's batch. Tables give the last step's.",
        "loss_gap": "The mean distance between two loss curves, as a share of the baseline's.",
    },
    "scaling": {
        "efficiency": "Tokens/s per GPU, as a share of that at the smallest size.",
    },
    "flops": {
        "model_tflops_per_gpu": "Tokens/s per GPU x FLOPs per token.",
        "mfu": "Model FLOPs utilization: model TFLOP/s over the GPU's dense peak in the precision's format.",
        "mfu_bf16": "The same over the BF16 peak, whatever the precision.",
        "params_total": "All of the model's weights.",
        "params_active": "Those that one token uses.",
        "quantized_gemms": "Those of a step that were seen to run in low precision.",
    },
    "memory": {
        "peak_memory_bytes": "The allocator's peak on the fullest rank; on a CPU, resident.",
        "peak_reserved_bytes": "The most that the allocator held.",
        "nvml_memory_bytes": "The most that NVML saw in use on a GPU, by any process.",
    },
    "power": {
        "power_w": "One GPU's energy over the window's length.",
        "power_peak_w": "The highest sample.",
        "energy_j": "Over the window, summed over the GPUs.",
        "tokens_per_joule": "The window's tokens over its energy.",
        "temperature_peak_c": "The hottest sample of any GPU.",
    },
    "inference": {
        "output_tokens_per_s": "Output tokens of finished requests over the window.",
        "output_tokens_per_s_per_gpu": "The same over the number of GPUs.",
        "total_tokens_per_s": "Input and output tokens together.",
        "tokens_per_s_per_user": "The mean over requests of 1 / time per token.",
        "ttft_ms": "TTFT: from sending a request to its first text.",
        "ttft_from_due_ms": "With a request rate: TTFT and any wait in the client.",
        "tpot_ms": "TPOT: (end-to-end time - TTFT) / (output tokens - 1).",
        "e2e_ms": "From sending a request to its last text.",
        "within_limits_share": "Requests that kept the run's own limits, of all sent.",
        "requests_ok": "Latencies cover these alone.",
        "requests_failed": "They take time, and add no tokens.",
        "input_len_mean": "The mean counted tokens of a prompt.",
        "output_len_mean": "The mean counted tokens of an answer.",
        "usd_per_million_tokens": "Of output tokens, with their prompts' share.",
        "joules_per_million_tokens": "GPU energy, for output tokens likewise.",
    },
    "profile": {
        "step_breakdown_s": "A step's GEMMs, attention, other compute, exposed communication, copies and idle time.",
        "profiled_step_s": "The mean over the profiled steps and ranks. For inference it is a decode step.",
        "profiling_slowdown": "How much longer a profiled step took than a measured one.",
        "communication_hidden_share": "The share of communication time in which compute ran too.",
        "host_wait_s": "A step's idle time in which the next launch had not yet come.",
        "gemm_tflops": "The FLOPs of the GEMMs over the time that they took.",
        "launches_per_step": "The kernels that one rank launches in a step. A CUDA graph's replay is one.",
        "unclassified_s": "A step's time in kernels whose names are not known. It counts as other compute.",
    },
    "bench": {
        "matmul_tflops": "Large BF16 GEMMs, on all GPUs at once. The median over the ranks.",
        "matmul_share_of_peak": "That over the GPU's dense BF16 peak.",
        "memory_gb_per_s": "Bytes read and written by a large copy. The median over the ranks.",
        "all_reduce_bus_gb_per_s": "Bus bandwidth over all ranks, by the slowest.",
        "all_to_all_bus_gb_per_s": "Bus bandwidth over all ranks, by the slowest.",
        "all_reduce_16gib_bus_gb_per_s": "Bus bandwidth at the size of the published marks.",
        "all_gather_bus_gb_per_s": "Bus bandwidth over all ranks, by the slowest.",
        "reduce_scatter_bus_gb_per_s": "Bus bandwidth over all ranks, by the slowest.",
        "host_to_device_gb_per_s": "From pinned memory, one GPU of a node at a time. The median over the ranks.",
        "device_to_host_gb_per_s": "To pinned memory, likewise.",
        "within_node_gb_per_s": "What a rank sends to the other ranks of its node.",
        "between_nodes_gb_per_s": "What a rank sends to its counterpart on a neighbouring node.",
    },
    "goodput": {
        "goodput": "The share of wall time in steps whose work survived.",
        "wall_s": "From submission to the end.",
        "productive_s": "Time in steps whose work survived.",
        "effective_tokens_per_s": "Tokens that survived, over the wall time.",
        "restarts": "How often the ranks were started again.",
        "steps_lost": "Steps that had to be taken again.",
        "save_cost_s": "What one checkpoint takes from training.",
        "fault_cost_s": "Lost steps, detection, restart, restore and compiling again.",
        "recovery_cost_s": "The same without the lost steps, plus a save's commit.",
    },
}


def _entry(key: str, method: str, definition: str) -> Metric:
    metric = definitions.METRICS[key]
    return Metric(metric.title[0].upper() + metric.title[1:], metric.unit, method, definition, metric.better)


METRICS = {key: _entry(key, method, line) for method, lines in _BY_METHOD.items() for key, line in lines.items()}
