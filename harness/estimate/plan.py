"""What can be said of a job before it runs."""

from typing import Any

from harness.config.spec import Spec
from harness.estimate.cost import bill, goodput_at
from harness.estimate.expected_packs import budget_share, expected_packs
from harness.estimate.finetuning import PACK_METRICS, PACKED_RATES, pack_readings, trainable_parameters
from harness.estimate.flops import flops_per_token
from harness.estimate.memory import capacity_bytes, memory_plan, state_bytes_per_gpu
from harness.estimate.parameters import active_parameters, total_parameters
from harness.estimate.roofline import limits_out_of_reach, serving_bounds
from harness.estimate.scaling import larger_jobs
from harness.estimate.serving import max_concurrency, serving_bytes
from harness.estimate.throughput import Calibration, Projection, project
from harness.metrics.readings import Missing, Readings, split_missing
from harness.metrics.throughput import utilisation

_RATES = (
    "tokens_per_s_per_gpu", "tokens_per_s_per_gpu_band", "tokens_per_s", "step_time_s", "step_parts_s",
    "model_tflops_per_gpu", "mfu", "extrapolations",
)  # fmt: skip
_BILL = ("days_to_train", "cost_usd", "energy_mwh")
_NO_MEMORY = Missing("the hardware file states no memory")
NO_PRICE = Missing("no price is known for this hardware and provider: set budget.usd_per_gpu_hour")
_NO_BAND = Missing("nothing like this job was fitted, so the error is unknown")
LEAST_GOODPUT = 1e-6


def plan_metrics(spec: Spec, usd_per_gpu_hour: float | None = None, calibration: Calibration | None = None) -> Readings:
    memory = memory_plan(spec)
    readings = {
        "params_total": total_parameters(spec.model),
        "params_active": active_parameters(spec.model),
        "memory_bytes_per_gpu": memory.total,
        "memory_parts_bytes": memory.parts,
        "capacity_bytes_per_gpu": capacity_bytes(spec) or _NO_MEMORY,
        "usable_bytes_per_gpu": memory.capacity or _NO_MEMORY,
        "capacity_note": memory.capacity_note,
        "fits": memory.verdict != "does not fit" if memory.verdict else _NO_MEMORY,
        "memory_verdict": memory.verdict or _NO_MEMORY,
    }
    if spec.serves:
        return readings | _serving(spec, usd_per_gpu_hour)
    readings |= {
        **_counted(spec),
        "tokens_per_step": spec.tokens_per_step,
        "state_bytes_per_gpu": state_bytes_per_gpu(spec),
    }
    readings |= training_outlook(spec, usd_per_gpu_hour, calibration)
    if isinstance(no_days := readings["days_to_train"], Missing):
        return readings | {"scaling": no_days}
    return readings | {"scaling": scaling_rows(spec, usd_per_gpu_hour, calibration)}


def _counted(spec: Spec) -> Readings:
    """A token's FLOPs, and what fine-tuning's data holds."""
    if not spec.fine_tunes:
        return {"flops_per_token": flops_per_token(spec.model, spec.train.seq_len)}
    packs = expected_packs(spec)
    held = dict.fromkeys(PACK_METRICS, packs) if isinstance(packs, Missing) else pack_readings(spec, packs.counts)
    return {"params_trainable": trainable_parameters(spec), **held}


def training_outlook(spec: Spec, usd_per_gpu_hour: float | None, calibration: Calibration | None = None) -> Readings:
    """Rates, and the bill for `budget.tokens` without failures and with them."""
    projection, budget = project(spec, calibration), spec.budget
    goodput = goodput_at(spec.gpus, budget.gpu_hours_between_failures, budget.save_cost_s, budget.recovery_cost_s)
    rate = projection if isinstance(projection, Missing) else projection.tokens_per_s_per_gpu * budget_share(spec)
    stuck = Missing("failures come faster than the job recovers") if goodput < LEAST_GOODPUT else None
    after = _bill(spec, stuck or rate, usd_per_gpu_hour, goodput)
    readings = _rates(spec, projection) | _bill(spec, rate, usd_per_gpu_hour)
    readings |= {f"{name}_after_failures": value for name, value in after.items()}
    readings["expected_goodput"] = projection if isinstance(projection, Missing) else goodput
    for name in ("days_to_train", "cost_usd", "days_to_train_after_failures", "cost_usd_after_failures"):
        value, band = readings[name], None if isinstance(projection, Missing) else projection.band
        if isinstance(value, Missing) or band is None:
            readings[f"{name}_band"] = value if isinstance(value, Missing) else _NO_BAND
        else:
            readings[f"{name}_band"] = [value / (1 + band), value / (1 - band)]
    return readings


def scaling_rows(
    spec: Spec, usd_per_gpu_hour: float | None, calibration: Calibration | None = None
) -> list[dict[str, Any]]:
    """The job as it is, and then on more and more GPUs. What is unknown is None."""
    rows: list[dict[str, Any]] = []
    for job in (spec, *larger_jobs(spec)):
        if spec.fine_tunes and rows and job.tokens_per_step > (spec.budget.tokens or 0):
            break  # one step would be more than the whole job
        values, _ = split_missing(training_outlook(job, usd_per_gpu_hour, calibration))
        rows.append({"gpus": job.gpus, "global_batch": job.train.global_batch, "tokens_per_step": job.tokens_per_step})
        rows[-1] |= values
    return rows


def _rates(spec: Spec, projection: Projection | Missing) -> Readings:
    of_parts = PACKED_RATES if spec.fine_tunes else {}
    if isinstance(projection, Missing):
        return dict.fromkeys((*_RATES, *of_parts), projection)
    rate, counted = projection.tokens_per_s_per_gpu, _counted(spec)
    tflops = rate * counted["flops_per_token"] / 1e12
    return {
        "tokens_per_s_per_gpu": rate,
        "tokens_per_s_per_gpu_band": projection.rate_band or _NO_BAND,
        "tokens_per_s": rate * spec.gpus,
        **{name: rate * spec.gpus * counted[share] for name, share in of_parts.items()},
        "step_time_s": projection.step_time_s,
        "step_parts_s": projection.parts_s,
        "model_tflops_per_gpu": tflops,
        "mfu": utilisation(tflops, spec.hardware, spec.precision.number_format),
        "extrapolations": list(projection.extrapolations),
    }


def _bill(spec: Spec, rate: float | Missing, usd_per_gpu_hour: float | None, goodput: float = 1.0) -> Readings:
    if isinstance(rate, Missing):
        return dict.fromkeys(_BILL, rate)
    if spec.budget.tokens is None:
        example = "to the examples' own tokens in all epochs, such as budget.tokens=50M"
        advice = f"set budget.tokens {example}" if spec.fine_tunes else "set budget.tokens, such as budget.tokens=15T"
        return dict.fromkeys(_BILL, Missing(advice))
    found = bill(spec.budget.tokens, rate, spec.gpus, usd_per_gpu_hour, spec.hardware.tdp_w, goodput)
    return {
        "days_to_train": found.days,
        "cost_usd": found.cost_usd or NO_PRICE,
        "energy_mwh": found.energy_mwh or Missing("set hardware.tdp_w"),
    }


def _serving(spec: Spec, usd_per_gpu_hour: float | None) -> Readings:
    held, most, bounds = serving_bytes(spec), max_concurrency(spec), serving_bounds(spec)
    usd: float | Missing = NO_PRICE
    if isinstance(rate := bounds["output_tokens_per_s_bound"], Missing):
        usd = rate
    elif usd_per_gpu_hour:
        usd = bill(1e6, rate / spec.gpus, spec.gpus).gpu_hours * usd_per_gpu_hour
    return bounds | {
        "limits_out_of_reach": limits_out_of_reach(spec, bounds),
        "usd_per_million_tokens_bound": usd,
        "weight_bytes_per_gpu": round(held.weights),
        "cache_bytes_per_gpu": held.a_slot * spec.infer.concurrency,
        "max_concurrency": _NO_MEMORY if most is None else most,
        "fits": _NO_MEMORY if most is None else spec.infer.concurrency <= most,  # a tight cache has no room to work
    }
