"""What serving cannot beat: its FLOPs at the GPU's peak, or its reads at the memory's. A bound, not a forecast."""

from collections.abc import Iterator

from harness.config.inference import rank_model
from harness.config.spec import Spec
from harness.estimate.flops import flops_per_token
from harness.estimate.lengths import mean_lengths
from harness.estimate.serving import experts_read_if_uniform, serving_bytes
from harness.estimate.throughput import why_no_projection
from harness.metrics.readings import Missing, Readings

BOUNDS = ("output_tokens_per_s_bound", "bound_by", "ttft_ms_bound", "tpot_ms_bound")


def serving_bounds(spec: Spec) -> Readings:
    if reason := why_no_projection(spec):
        return dict.fromkeys(BOUNDS, Missing(reason))
    infer, held = spec.infer, serving_bytes(spec)
    model = rank_model(spec.model, 1)
    peak = (spec.hardware.peak_tflops(spec.precision.number_format) or 0) * 1e12 * spec.gpus
    bandwidth = (spec.hardware.memory_gb_per_s or 0) * 1e9
    batch, (prompt, outputs, context) = min(infer.concurrency, infer.requests), mean_lengths(spec)
    steps = max(outputs - 1, 0)

    def weights_read(tokens: float) -> float:
        return held.always_read + experts_read_if_uniform(model, tokens) * held.an_expert

    # The forward pass is a third of a training token's FLOPs, and a prompt needs logits for its last token alone.
    head = 2 * model.hidden * model.vocab
    prefill_s = ((flops_per_token(model, prompt) / 3 - head) * prompt + head) / peak  # convex, so still a bound
    token_s = flops_per_token(model, round(context), causal=False) / 3 / peak
    cache = context * held.a_position + 2 * held.a_state
    # Prompts may ride along with decode steps, so only the totals bound the rate.
    limits = {
        "compute": batch * (prefill_s + steps * token_s),
        "memory bandwidth": max(steps, 1) * (weights_read(batch) + batch * cache) / bandwidth,
        "infer.rate": batch / infer.rate if infer.rate else 0,
    }
    bound_by = max(limits, key=limits.__getitem__)
    together = 1 if infer.rate or infer.trace else batch  # on a timetable, a request may have the GPU to itself
    step_s = max(together * token_s, (weights_read(together) + together * cache) / bandwidth)
    return {
        "output_tokens_per_s_bound": batch * outputs / limits[bound_by],
        "bound_by": bound_by,
        "ttft_ms_bound": 1e3 * max(prefill_s, weights_read(prompt) / bandwidth),
        "tpot_ms_bound": 1e3 * step_s,
    }


def limits_out_of_reach(spec: Spec, bounds: Readings) -> list[str] | Missing:
    """The limits, and the rate, that the job misses even at its bounds."""
    return bounds["tpot_ms_bound"] if isinstance(bounds["tpot_ms_bound"], Missing) else list(_missed(spec, bounds))


def _missed(spec: Spec, bounds: Readings) -> Iterator[str]:
    infer, ttft_ms, tpot_ms = spec.infer, bounds["ttft_ms_bound"], bounds["tpot_ms_bound"]
    outputs = mean_lengths(spec)[1]
    least = {"ttft": ttft_ms, "tpot": tpot_ms * (outputs > 1), "e2e": ttft_ms + max(outputs - 1, 0) * tpot_ms}
    for name, bound in least.items():
        if (limit := getattr(infer, f"{name}_limit_ms")) and limit < bound:
            yield (
                f"infer.{name}_limit_ms={limit:g} is below the bound of {bound:,.2f} ms. "
                "Try more or faster GPUs, a narrower precision or less load"
            )
    if infer.rate and bounds["bound_by"] != "infer.rate":
        most = bounds["output_tokens_per_s_bound"] / outputs
        yield f"infer.rate={infer.rate:g} is above the bound of {most:,.2f} requests a second, so the queue would grow"
