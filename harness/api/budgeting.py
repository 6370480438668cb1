"""What `plan` does with `budget.usd` and `budget.days`: what it leaves open, and how it records what it found."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from harness.api.calls import check_overrides
from harness.api.jobs import checked_jobs
from harness.config.budget import LIMITS
from harness.config.catalog import Catalog
from harness.config.compose import Job, compose_jobs
from harness.config.errors import InputError
from harness.config.overrides import key_of
from harness.config.spec import HardwareSpec, ParallelSpec, PrecisionSpec, Spec, from_dict
from harness.config.suite_jobs import names_suite
from harness.config.support import check_precision
from harness.config.validate import validate
from harness.config.validate_layout import LayoutError, batch_multiple, gpu_multiple, layout_problem
from harness.estimate.cheapest import Choice, Offer, choose, gpu_counts, most_batch
from harness.estimate.layouts import MICRO_BATCHES, on_each_backend, overrides_for, with_train
from harness.estimate.memory import memory_plan
from harness.estimate.plan import training_outlook
from harness.estimate.throughput import Calibration, fitted, is_of_fitted_generation, kind_of, why_no_projection
from harness.measure.audit import audit_config
from harness.metrics.readings import Missing, Readings, split_missing
from harness.results.prices import Price, price_for

_STAND_IN = "gb300"  # it has every precision, so a job composes on it whatever hardware is chosen later
_FIGURES = {"usd": "cost_usd_after_failures", "days": "days_to_train_after_failures"}


class Answer(NamedTuple):
    spec: Spec  # the job to plan
    readings: Readings
    method: dict[str, Any]


def has_limits(job: Job) -> bool:
    return any(job.config.get("budget", {}).get(name) is not None for name in LIMITS)


def limited_jobs(overrides: Sequence[str], sweep: bool, config_dir: str | None) -> list[Job] | None:
    """The jobs, if each has a limit. They may be refused as they stand, since their GPUs are yet to be chosen."""
    check_overrides(overrides)
    keys = set(map(key_of, overrides))
    if names_suite(overrides) or not keys & {f"budget.{name}" for name in LIMITS}:
        return None
    if "hardware" in keys:
        jobs = checked_jobs(overrides, here=False, sweep=sweep, config_dir=config_dir, searching=True)
    else:  # a Question checks each, once it has put it on a GPU
        jobs = compose_jobs(overrides, here=False, sweep=sweep, config_dir=config_dir)
    return jobs if all(map(has_limits, jobs)) else None


class Question:
    """One job with limits. `spec` is what the search starts from."""

    def __init__(self, asked: Job, config_dir: str | None, calibrating: bool) -> None:
        self._catalog, self._config_dir = Catalog(config_dir), config_dir
        self._fixed = {key_of(word) for word in asked.overrides if not word.startswith("~") and word[-5:] != "=null"}
        given = {key.partition(".")[0] for key in self._fixed}
        given |= {"hardware"} if "device=cpu" in asked.overrides else set()
        if asked.config["recipe"]:
            chosen = self._catalog.compose(asked.overrides)
            given |= {group for group in ("hardware", "precision") if chosen[group]["name"] not in (None, "auto")}
        self._open = [group for group in ("hardware", "precision", "gpus") if group not in given]
        if "hardware" not in self._fixed:
            words = [*asked.overrides, *[f"hardware={_STAND_IN}"] * ("hardware" in self._open)]
            (asked,) = checked_jobs(words, here=False, config_dir=config_dir, searching=True)
        if not (spec := asked.misfit.spec if asked.misfit else asked.spec):
            raise InputError(asked.refusal)
        self.spec, self._misfit = spec, asked.misfit
        if "model" not in given and not spec.recipe:
            raise InputError("a budget needs the model to train. Add it, such as model=llama31_8b, or a recipe.")
        if spec.smoke:
            raise InputError("smoke=true shrinks the job, so no budget can be planned for it. Drop one of them.")
        if "hardware" in self._open and (calibrating or spec.budget.usd_per_gpu_hour):
            single = "--calibrate" if calibrating else "budget.usd_per_gpu_hour"
            raise InputError(f"{single} is for one kind of GPU. Name it, such as hardware=h100.")

    def answer(self, spec: Spec, count: int, calibration: Calibration | None, warn: Callable[[str], None]) -> Answer:
        """`spec` is the question's own, with any measured costs of failures."""
        offers, prices, left_out = self._offers(spec, warn)
        choices = choose(offers, self._fixed, count, calibration) if offers else []
        searched = self._open + ["backend"] * (len({offer.spec.backend for offer in offers}) > 1)
        method = {"open": searched, "batch": self._batch(spec), "left_out": left_out}
        if choices:
            rows = [self._row(choice, prices[choice.spec.hardware.name], calibration) for choice in choices]
            return Answer(choices[0].spec, {"within_budget": rows[0]["within_budget"], "budget_jobs": rows}, method)
        why = self._why_none_fits(offers[0].spec) if offers else _why_no_offer(left_out)
        if self._misfit or "hardware" in self._open:  # there is no job as it was typed to plan instead
            raise InputError(f"{why}.")
        return Answer(spec, {"within_budget": Missing(why), "budget_jobs": []}, method)

    def _offers(self, spec: Spec, warn: Callable[[str], None]) -> tuple[list[Offer], dict[str, Price], dict[str, str]]:
        """With the price of each hardware, and why any is left out."""
        offers, prices, left_out = [], {}, {}
        try_megatron = not self._fixed & {"backend", "backend.name", "train.compile"}
        precisions = self._precisions(spec)
        for job in self._on_each_hardware(spec):
            name = job.hardware.name
            variants = [each for p in precisions for each in on_each_backend(replace(job, precision=p), try_megatron)]
            reasons = [self._why_not(variant) for variant in variants]
            if all(reasons):
                left_out[name] = str(reasons[0])
            elif "hardware" in self._open and not is_of_fitted_generation(job.hardware):
                left_out[name] = "it is of no fitted generation, so it is searched only if you name it"
            elif not (price := price_for(job, self._config_dir, warn)):
                whose = f" from {job.provider}" if job.provider else ""
                left_out[name] = f"no price{whose} is known: set budget.prices or budget.usd_per_gpu_hour"
            else:
                prices[name] = price
                usable = (variant for variant, reason in zip(variants, reasons, strict=True) if not reason)
                offers += [Offer(variant, price.usd_per_gpu_hour) for variant in usable]
        return offers, prices, left_out

    def _on_each_hardware(self, spec: Spec) -> Iterator[Spec]:
        if "hardware" not in self._open:
            yield spec
            return
        options = (self._catalog.option("hardware", name) for name in self._catalog.options("hardware"))
        named = {option["name"]: option for option in options if option["name"] not in ("auto", "cpu")}
        yield from (replace(spec, hardware=from_dict(HardwareSpec, option)) for option in named.values())

    def _precisions(self, spec: Spec) -> list[PrecisionSpec]:
        """Those in which a fitted row trained this kind of model."""
        if "precision" not in self._open or spec.device == "cpu":
            return [spec.precision]
        names = fitted()["seen"][kind_of(spec.model)]["precision"]
        return [from_dict(PrecisionSpec, self._catalog.option("precision", name)) for name in names]

    def _why_not(self, job: Spec) -> str | None:
        """What rules out every layout."""
        if reason := why_no_projection(job if "gpus" in self._fixed else replace(job, gpus=1)):
            return reason
        if job.hardware.memory_gb is None:
            return "set hardware.memory_gb, to know what fits"
        trial = self._trial(job)
        try:
            check_precision(replace(trial, parallel=ParallelSpec(fsdp=False)))
            validate(trial)
        except LayoutError:
            return None
        except InputError as error:
            return str(error).removesuffix(".")
        return None

    def _trial(self, job: Spec) -> Spec:
        """The job's own layout, on GPUs and a batch that it divides."""
        layout = job.parallel
        if job.backend != self.spec.backend and "parallel.fsdp" not in self._fixed:
            layout = replace(layout, fsdp=False)
        sized = replace(job, parallel=layout, gpus=math.lcm(job.gpus, gpu_multiple(layout)))
        sized = with_train(sized, micro_batch=job.train.micro_batch * MICRO_BATCHES[-1])
        return with_train(sized, global_batch=batch_multiple(sized))

    def _why_none_fits(self, spec: Spec) -> str:
        gpus = f"gpus={spec.gpus}" if "gpus" in self._fixed else f"up to {gpu_counts(spec, self._fixed)[-1]:,} GPUs"
        kept = sorted(key for key in self._fixed if key.startswith(("gpus", "parallel.", "train.")) or "batch" in key)
        problem = spec.backend.name == "megatron" and layout_problem(self._trial(spec))
        way_out = f". Change or drop {' or '.join(kept)}" if kept else ""
        way_out += f". As it stands, {problem.removesuffix('.')}" if problem else ""
        return f"no layout on {gpus} is valid, has a projection and fits in memory{way_out}"

    def _batch(self, spec: Spec) -> str:
        if "train.global_batch" in self._fixed:
            return "as set"
        tokens = most_batch(spec, self._fixed, spec.gpus << 40) * spec.train.seq_len
        limit = f"{tokens:,} tokens, " + ("as set" if spec.budget.max_batch_tokens else "assumed")
        grown = "the recipe's, grown with the GPUs " * bool(spec.recipe)
        return f"{grown}up to {limit} (budget.max_batch_tokens)"

    def _row(self, choice: Choice, price: Price, calibration: Calibration | None) -> dict[str, Any]:
        job, memory = choice.spec, memory_plan(choice.spec)
        outlook, _ = split_missing(training_outlook(job, price.usd_per_gpu_hour, calibration))
        chosen = {"hardware": job.hardware.name, "precision": job.precision.name, "gpus": job.gpus}
        words = [f"{name}={chosen[name]}" for name in self._open] + overrides_for(self.spec, job)
        limits = {figure: limit for name, figure in _FIGURES.items() if (limit := getattr(job.budget, name))}
        calibrated = calibration and calibration.backend == job.backend.name
        fitted_to = "pretraining runs" if job.fine_tunes else "runs"
        return {
            "role": choice.role,
            "overrides": _not_in(self._fixed, words),
            **chosen,
            "backend": job.backend.name,
            "tokens_per_step": job.tokens_per_step,
            "within_budget": all(outlook[figure] <= limit for figure, limit in limits.items()),
            "band_within_budget": _band_within(outlook, limits),
            "basis": "projected",
            "rate_source": "your runs" if calibrated else f"the shipped fit to published {fitted_to}",
            "price": asdict(price),
            "flags": list(dict.fromkeys(flag.value for flag, _ in audit_config(job))),
            "memory_bytes_per_gpu": memory.total,
            "memory_verdict": memory.verdict,
            **outlook,
        }


def _not_in(keys: Collection[str], words: Sequence[str]) -> list[str]:
    return [word for word in words if key_of(word) not in keys]


def _band_within(outlook: Mapping[str, Any], limits: Mapping[str, float]) -> bool | None:
    if outlook["tokens_per_s_per_gpu_band"] is None:
        return None
    return all(outlook[f"{figure}_band"][1] <= limit for figure, limit in limits.items())


def _why_no_offer(left_out: Mapping[str, str]) -> str:
    reasons = list(left_out.values())
    reason = max(reasons, key=reasons.count)
    names = ", ".join(name for name in left_out if left_out[name] == reason)
    return f"no job has both a rate and a price. For {names}, {reason}"
