"""Turns what the ranks of an in-process inference run send into a Result."""

import hashlib
import itertools
import json
from dataclasses import dataclass, field
from typing import Any

from harness.architecture.whole import architecture_of
from harness.data.engine_traffic import Layout
from harness.data.traffic import iter_requests
from harness.estimate.parameters import active_parameters, total_parameters
from harness.estimate.serving import max_concurrency, serving_bytes
from harness.launch.ranks import Ending
from harness.measure.audit import audit_ranks
from harness.measure.audit_arithmetic import serving_fault
from harness.measure.audit_requests import audit_requests
from harness.measure.stragglers import audit_stragglers, by_rank_metrics
from harness.measure.summary import rank_metrics
from harness.metrics.latency import METHOD, Timing, cached_share, cost_metrics, inference_metrics
from harness.metrics.readings import Missing, Readings
from harness.results.flags import Flag
from harness.results.record import Result
from harness.results.store import RunFolder
from harness.workloads.events import Answer, Event
from harness.workloads.outcomes.base import NOT_COMPUTED, Outcome
from harness.workloads.outcomes.profile import add_profile
from harness.workloads.request_series import write_requests

_DECODE_RATES = ("decode_step_ms", "decode_gb_per_s", "memory_bandwidth_share")
_FEWEST_EXPERTS_READ = 0.8  # of what even routing would read


@dataclass
class InferenceOutcome(Outcome):
    timings: list[Timing] = field(default_factory=list)
    samples: list[dict[str, list[int]]] = field(default_factory=list)
    digest: Any = field(default_factory=hashlib.sha256)

    def take(self, event: Event) -> None:
        if isinstance(event, Answer):
            self.timings.append(event.timing)
            self.digest.update(json.dumps(event.tokens).encode())
            if event.prompt:
                self.samples.append({"prompt": event.prompt, "output": event.tokens})
        super().take(event)

    def complete(self, result: Result, ending: Ending) -> None:
        spec = self.spec
        result.status, result.error = self._status(ending)
        wrong = self._audit_arithmetic(result)
        timings = self.timings if result.status in ("ok", "interrupted") else []
        served = inference_metrics(timings, spec.infer, spec.gpus)
        served["cached_prompt_share"] = cached_share(timings)
        metrics = served | rank_metrics(self.ranks, "warmup_s") | by_rank_metrics(self.ranks)
        whole = {} if result.status == "ok" else {"output_tokens": Missing("some requests were left half served")}
        costs = cost_metrics(metrics | whole, spec.gpus, spec.budget.usd_per_gpu_hour)
        metrics |= costs | self._memory_traffic()
        if wrong:
            metrics |= dict.fromkeys((*served, *costs, *_DECODE_RATES), NOT_COMPUTED)
        metrics |= {"params_total": total_parameters(spec.model), "params_active": active_parameters(spec.model)}
        self._record(result, metrics)
        if result.status == "interrupted" and 0 < len(timings) < spec.infer.requests:
            seen = f"{len(timings)} of {spec.infer.requests} requests finished"
            result.flag([(Flag.PARTIAL, f"{seen}, and any in flight are left out, so throughput can read low")])
        result.flag(audit_requests(timings, spec.infer))
        result.flag(audit_ranks(result.metrics, self.ranks) if result.metrics["window_s"] else ())
        result.flag(audit_stragglers(spec, self.ranks))
        self._audit_text(result, len(timings))
        if not wrong:
            self._audit_traffic(result)
        result.method |= METHOD | self.method
        result.method |= {
            "clock": "cuda_events" if spec.device == "cuda" else "host",
            "memory_peak_gb_per_s": spec.hardware.memory_gb_per_s,
            "output_sha256": self.digest.hexdigest() if result.status == "ok" else None,
        }
        add_profile(spec, self.ranks, result, self.run_folder)

    def write_series(self, folder: RunFolder) -> None:
        write_requests(folder, self.timings)
        folder.write("tokens.jsonl", "".join(json.dumps(sample) + "\n" for sample in self.samples))
        self._write_ranks(folder)

    def progress(self) -> tuple[int, int, str]:
        return len(self.timings), self.spec.infer.requests, "requests"

    def oom_advice(self) -> str:
        infer = self.spec.infer
        a_pass = "prefill_chunk" if infer.prefill_chunk else "prefill_tokens"
        return (
            f"Try a lower infer.concurrency (now {infer.concurrency}) or infer.{a_pass} "
            f"(now {getattr(infer, a_pass)}), infer.kv_cache=fp8 or a larger parallel.tp."
        )

    def arithmetic_fault(self) -> str | None:
        return serving_fault(self.ranks)

    def _memory_traffic(self) -> Readings:
        """What decode steps had to read, over their time."""
        spec, held = self.spec, serving_bytes(self.spec)
        metrics: Readings = {
            "weight_bytes_per_gpu": round(held.weights),
            "cache_bytes_per_gpu": held.a_slot * spec.infer.concurrency,
            "max_concurrency": max_concurrency(spec) or Missing("the hardware's memory is unknown, or nearly full"),
        }
        decode = self.ranks[0].readings["decode"] if self.ranks else {}
        if not decode.get("steps") or spec.precision.emulate:
            why = Missing("the format was emulated" if spec.precision.emulate else "no decode step was reported")
            return metrics | dict.fromkeys(_DECODE_RATES, why)
        read = decode["steps"] * held.always_read + decode["experts"] * held.an_expert
        read += decode["positions"] * held.a_position + 2 * decode["rows"] * held.a_state  # a state is also written
        rate, peak = read / decode["time_s"] / 1e9, spec.hardware.memory_gb_per_s
        if passes := decode["steps"] * architecture_of(spec.model).routed_layers:
            metrics["experts_read_mean"] = decode["experts"] / passes
            metrics["experts_read_if_uniform"] = decode["experts_if_uniform"] / passes
        return metrics | {
            "decode_step_ms": 1e3 * decode["time_s"] / decode["steps"],
            "decode_gb_per_s": rate,
            "memory_bandwidth_share": rate / peak if peak else Missing("no peak bandwidth is known for this hardware"),
        }

    def _audit_text(self, result: Result, served: int) -> None:
        """Only at its end is it known how much of `data.path` a run with a duration read."""
        infer, tokens = self.spec.infer, result.method.get("data_tokens")
        if not (infer.duration_s and tokens):
            return
        if Layout(infer, list(itertools.islice(iter_requests(infer, self.spec.seed), served))).tokens > tokens:
            result.flag([(Flag.DATA_REPEATED, f"the text has {tokens:,} tokens, and was read again")])

    def _audit_traffic(self, result: Result) -> None:
        read, even = (result.metrics.get(name) for name in ("experts_read_mean", "experts_read_if_uniform"))
        if read and even and read < _FEWEST_EXPERTS_READ * even and self.spec.model.weights == "random":
            result.flag([(Flag.FEW_EXPERTS, f"a step read {read:.1f} experts a layer, and even routing {even:.1f}")])
        if (share := result.metrics["memory_bandwidth_share"] or 0) > 1:
            result.flag([(Flag.ABOVE_PEAK, f"decoding read at {share:.0%} of the memory's peak rate")])
