"""The memory estimate against the real allocator. `scripts/rehearse_recipes.py --out` writes the peaks."""

import csv
from pathlib import Path

from harness.estimate.memory import allocator_peak_bytes, memory_plan
from tests.support.specs import spec


def test_the_estimate_is_close_to_the_rehearsed_peaks_and_never_far_under():
    with Path(__file__).with_name("rehearsed_peaks.csv").open(newline="") as file:
        peaks = {row["recipe"]: int(row["peak_memory_bytes"]) for row in csv.DictReader(file)}
    errors = {recipe: allocator_peak_bytes(spec(f"recipe={recipe}")) / peak - 1 for recipe, peak in peaks.items()}
    assert min(errors.values()) >= -0.03, errors
    assert sum(abs(error) <= 0.05 for error in errors.values()) >= 0.9 * len(errors), errors


def test_graphs_that_keep_each_layers_sorted_tokens_do_not_fit():
    job = "recipe=qwen3_30b_a3b_pretrain_8gpu_gb300_bf16 megatron.moe_token_dispatcher_type=alltoall"
    assert memory_plan(spec(job)).verdict == "does not fit"
    assert memory_plan(spec(f"{job} megatron.cuda_graph_impl=none")).verdict == "fits"


def test_the_estimate_is_close_to_the_rehearsed_peaks_of_finetuning():
    """Each peak is that of `harness rehearse JOB`."""
    with Path(__file__).with_name("rehearsed_finetuning_peaks.csv").open(newline="") as file:
        peaks = {row["job"]: int(row["peak_memory_bytes"]) for row in csv.DictReader(file)}
    errors = {job: allocator_peak_bytes(spec(job)) / peak - 1 for job, peak in peaks.items()}
    assert max(map(abs, errors.values())) <= 0.05, errors
