"""Made-up GPU results, for the dashboard's tests and benchmark. None of these figures was measured."""

import copy
import functools
import json
from datetime import UTC, datetime, timedelta

from harness.config.compose import compose_spec
from harness.config.spec import InferSpec, from_dict
from harness.metrics.breakdown import PARTS
from harness.metrics.latency import Timing, inference_metrics
from harness.metrics.readings import split_missing
from harness.results.record import Result

HOSTILE = '=1+1</script><img src=x onerror="window.hacked=1"><b>&amp;\'%{x}<!--{{data}}'
LONG_KERNEL = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, "
    "at::detail::Array<char*, 3> >(int, at::native::CUDAFunctor_add<float>, at::detail::Array<char*, 3>)"
)
_START = datetime(2026, 1, 1, tzinfo=UTC)


@functools.cache
def _config():
    return compose_spec(["model=llama31_8b", "hardware=h100", "gpus=8"]).to_dict()


def _result(number, workload, settings, torch, fields):
    config = copy.deepcopy(_config()) | {"workload": {"name": workload}}
    for key, value in settings.items():
        group, _, name = key.partition("__")
        if name or isinstance(config.get(group), dict):
            config.setdefault(group, {})[name or "name"] = value
        else:
            config[group] = value
    if config["hardware"]["name"] == "cpu":
        config["device"] = "cpu"
    ranks = [
        {"rank": rank, "host": f"node{rank // 8}", "gpu": "Made-up GPU"} for rank in range(min(config["gpus"], 16))
    ]
    system = {"ranks": ranks, "driver": "1.0", "libraries": {"torch": torch}}
    started_at = (_START + timedelta(minutes=number)).isoformat(timespec="milliseconds")
    return Result(
        id=f"run-{number:05}", workload=workload, started_at=started_at, config=config, system=system, **fields
    )


def trained(number, rate=10_000.0, *, loss=1.0, torch="2.11.0", flags=(), **settings):
    """`train__seq_len=4096` sets train.seq_len."""
    result = _result(number, "pretrain", settings, torch, {"flags": list(flags)})
    result.findings = dict.fromkeys(flags, "made up.")
    result.metrics = {
        "tokens_per_s_per_gpu": rate,
        "tokens_per_s": rate * result.config["gpus"],
        "step_time_s": 8192 / rate,
        "mfu": rate / 25_000,
        "peak_memory_bytes": 60 * 2**30,
        "power_w": 600.0,
        "tokens_per_joule": rate / 600,
        "losses": [loss * 12 / step**0.3 for step in range(1, 31)],
    }
    return result


def served(number, concurrency=8, *, pace_ms=10.0, flags=(), **settings):
    infer = {"infer__input_len": 1000, "infer__output_len": 200, "infer__concurrency": concurrency, "gpus": 1}
    result = _result(number, "inference", infer | settings, "2.11.0", {"flags": list(flags)})
    tpot, ttft = pace_ms * (1 + concurrency / 20), 40.0 + 9 * concurrency
    rate = concurrency * 1000 / tpot
    result.metrics = {
        "output_tokens_per_s": rate,
        "output_tokens_per_s_per_gpu": rate / result.config["gpus"],
        "tokens_per_s_per_user": 1000 / tpot,
        "ttft_ms": {"mean": ttft, "p50": ttft, "p90": ttft * 1.2, "p99": ttft * 1.5},
        "tpot_ms": {"mean": tpot, "p50": tpot, "p90": tpot * 1.2, "p99": tpot * 1.5},
        "joules_per_million_tokens": 500e6 / rate,
        "requests_ok": 3 * concurrency,
        "requests_failed": 0,
    }
    return result


def served_requests(number, concurrency, latencies_ms, failed=0, **settings):
    """A run whose metrics come from these (TTFT, TPOT) pairs, as a real one's do. Each answer has 11 tokens."""
    sent = len(latencies_ms) + failed
    traffic = {"infer__requests": sent, "infer__ttft_limit_ms": 2000.0, "infer__tpot_limit_ms": 100.0}
    result = served(number, concurrency, **traffic | settings)
    result.timings = [
        Timing(0.0, 11, chunks_s=[ttft / 1e3, (ttft + 10 * tpot) / 1e3], input_tokens=1000, output_tokens=11)
        for ttft, tpot in latencies_ms
    ] + [Timing(0.0, 11, ended_s=0.001, failure="made up")] * failed
    infer = from_dict(InferSpec, result.config["infer"])
    result.metrics = split_missing(inference_metrics(result.timings, infer, result.config["gpus"]))[0]
    return result


def imported(name, workload, metrics, **config):
    named = {key: {"name": config.pop(key)} for key in ("model", "precision", "hardware") if key in config}
    config = {"workload": {"name": workload}, **named, **config}
    return Result(id=name, workload=workload, basis="imported", started_at="", config=config, metrics=metrics)


def with_faults(result):
    result.workload = result.config["workload"]["name"] = "goodput"
    result.metrics |= {
        "goodput": 0.6,
        "wall_s": 100.0,
        "productive_s": 60.0,
        "badput_s": {"startup": 20.0, "restart": 20.0, "queue": 0},
        "timeline": [["startup", 0, 20], ["productive", 20, 50], ["restart", 50, 70], ["productive", 70, 100]],
        "faults": [{"at_s": 50.0, "fault": "kill", "rank": 1, "step": 12}],
        "projected_goodput": [{"gpus": 1024, "best_interval_s": 280.0, "goodput": 0.99}],
    }
    return result


def parts_s(step_s, shares=(0.5, 0.15, 0.1, 0.2, 0.01, 0.04)):
    return {part: step_s * share for part, share in zip(PARTS, shares, strict=True)}


def profiled(result, step_s=0.8, ranks=2, source="kernels"):
    """The last rank is slow, so it computes while the others wait for it."""
    by_rank = [parts_s(step_s)] * (ranks - 1) + [parts_s(step_s, (0.6, 0.15, 0.1, 0.1, 0.01, 0.04))]
    kernels = [
        {"name": name, "part": part, "time_s": step_s * share, "launches": launches}
        for name, part, share, launches in [
            ("nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT", "gemm", 0.3, 1280.0),
            (LONG_KERNEL, "other_compute", 0.05, 64.5),
            (HOSTILE + "\x1b[2J", "unclassified", 0.02, 2.0),
        ]
    ]
    result.metrics |= {
        "step_breakdown_s": {part: sum(own[part] for own in by_rank) / ranks for part in PARTS},
        "rank_breakdowns": [{"rank": rank, "step_s": step_s, "parts_s": own} for rank, own in enumerate(by_rank)],
        "profiled_step_s": step_s,
        "communication_hidden_share": 0.625,
        "host_wait_s": step_s * 0.03,
        "heaviest_kernels": kernels,
        "fallback_kernels": [kernels[1] | {"why": "it is not fused"}],
        "unclassified_kernels": kernels[2:],
        "unclassified_s": step_s * 0.02,
        "launches_per_step": 4200.0,
        "gemm_tflops": 612.5,
    }
    if result.workload == "inference":
        result.metrics["prefill_breakdown_s"] = parts_s(step_s * 100)
    else:
        result.metrics["step_phases_s"] = {"forward_backward": step_s * 0.9, "optimizer": step_s * 0.1}
    if result.basis == "measured":
        result.metrics["profiling_slowdown"] = -0.012
        result.config["profile"] |= {"steps": 2, "ranks": list(range(ranks))}
    files = ["trace.json", *(f"trace-rank{rank}.json" for rank in range(1, ranks))]
    result.method["profile"] = {"source": source, "steps": 2, "gemm_flops": "model", "files": files, "memory_files": []}
    return result


def imported_trace(name, workload="pretrain", **profile):
    result = profiled(imported(name, workload, {"tokens_per_s": None}), **profile)
    result.missing = {"tokens_per_s": "a trace does not give it"}
    return result


def odd_results(start):
    """What a store can hold besides good runs."""
    bare = {"started_at": "", "config": {}}
    damaged = trained(start, model="damaged")
    damaged.metrics |= {"losses": [None, "x", {}], "mfu": "high", "timeline": [1, ["a"]], "faults": 3, "power_w": {}}
    damaged.metrics |= {"step_breakdown_s": parts_s(1), "rank_breakdowns": [3, {"parts_s": 1}], "step_phases_s": [1]}
    damaged.metrics |= {"heaviest_kernels": [None, {"name": {}, "time_s": 1, "launches": 1}, {"time_s": "long"}]}
    damaged.config |= {"train": 7, "parallel": [1], "seed": {}}
    damaged.system = {"ranks": [3, None], "libraries": "none", "environment": [1]}
    failed = trained(start + 1, 99_000.0)
    failed.status, failed.error = "oom", HOSTILE
    endpoint = served(start + 2)
    endpoint.config = {"infer": endpoint.config["infer"] | {"endpoint": "http://127.0.0.1:1/v1"}}
    hostile = Result(id="imported-1", workload="pretrain", basis="imported", **bare)
    hostile.config = {"model": {"name": HOSTILE}, "hardware": {"name": HOSTILE}, "gpus": 4, "provider": "__proto__"}
    hostile.config |= {"label": HOSTILE, "precision": {"name": "constructor"}}
    hostile.metrics, hostile.method = {"tokens_per_s_per_gpu": 5.0}, {"source_file": HOSTILE}
    bench, empty = Result(id="bench-1", workload="bench", **bare), Result(id="empty", workload="", **bare)
    bench.metrics = {"matmul_tflops": 700.0, "matmul_tflops_by_rank": [700.0, 710.0, 350.0, 700.0]}
    return [damaged, failed, endpoint, hostile, bench, empty]


def sample_results():
    results = [
        trained(number, rate * (1 + seed / 100), precision=precision, loss=loss, torch=torch, seed=seed, **more)
        for number, (rate, precision, loss, torch, more, seed) in enumerate(
            (*job, seed)
            for job in [
                (10_000, "bf16", 1.0, "2.11.0", {}),
                (13_000, "fp8cs", 1.01, "2.11.0", {"train__micro_batch": 2}),
                (9_000, "bf16", 1.002, "2.9.0", {}),
                (9_500, "bf16", 1.0, "2.11.0", {"gpus": 64, "train__global_batch": 64}),
            ]
            for seed in range(3)
        )
    ]
    results += [
        trained(20, 77_000.0, precision="nvfp4", loss=1.05, flags=["emulated"], seed=0),
        trained(21, 88_000.0, model__layers=4, flags=["proxy"]),
        with_faults(trained(22, 9_800.0, flags=["throttled"], provider="Our cluster")),
    ]
    loads = [(name, pace, load) for name, pace in (("h100", 12.0), ("h200", 9.0)) for load in (1, 8, 32, 128)]
    results += [served(30 + n, load, pace_ms=pace, hardware=name) for n, (name, pace, load) in enumerate(loads)]
    return results + odd_results(50)


def users_results():
    """What a new user makes first: sweeps on a CPU and on a GPU, and imports."""
    on_cpu = {"model": "tiny", "hardware": "cpu", "precision": "fp32", "flags": ["cpu"], "infer__ttft_limit_ms": 150.0}
    on_cpu |= {"infer__input_len": 128, "infer__output_len": 128, "model__layers": 2}
    results = [served_requests(70 + load, load, [(30 * load, 2)] * 48, **on_cpu) for load in (1, 4, 16)]
    for load, rate in ((8, 1000.0), (32, 990.0)):  # a plateau
        results.append(served_requests(100 + load, load, [(10 * load, 5)] * 96, model="qwen3_8b"))
        results[-1].metrics["output_tokens_per_s"] = rate
    for number, name in enumerate(("bf16", "fp8cs")):
        results.append(trained(140 + number, 9e3 + number * 2e3, loss=1 + number / 500, model="qwen3_8b"))
        results[-1].config["precision"] = compose_spec(["hardware=h100", f"precision={name}"]).to_dict()["precision"]
    results.append(trained(150, model="tiny", model__layers=2, hardware="cpu", gpus=1, flags=["cpu"]))
    del results[-1].metrics["tokens_per_joule"]
    job = {"model": "llama31_8b", "precision": "bf16", "hardware": "h100", "gpus": 8}
    slow, sizes = {"tokens_per_s_per_gpu": 900.0}, {"seq_len": 8192, "global_batch": 128}
    latency = {"output_tokens_per_s": 50.0, "ttft_ms": {"p50": 5000.0}}
    traffic = {"input_len": 64, "output_len": 64, "rate": 2.5, "concurrency": 16}
    return [
        *results,
        imported("on-aws", "pretrain", slow, **job, provider="AWS", train=sizes),
        imported("with-faults", "goodput", {"goodput": 0.8}, **job),
        imported("median-only", "inference", latency, **job | {"model": "llama32_1b", "gpus": 1}, infer=traffic),
    ]


def _request(timing):
    return f",0,,,,{timing.failure}\n" if timing.failure else f",0,{timing.ttft_s},{timing.tpot_s},{timing.e2e_s},\n"


def write_store(root, results):
    steps = "step,time_s\n" + "".join(f"{step},{0.8 + 2 / step**3 + step % 3 / 100}\n" for step in range(1, 31))
    samples = "rank,time_s,power_w,memory_used_bytes\n" + "".join(
        f"{rank},{tick / 10},{590 + (tick * 7 + rank * 13) % 23},{6.6e10 + rank * 1e8}\n"
        for rank in range(8)
        for tick in range(250)
    )
    for place, result in enumerate(reversed(results)):
        (folder := root / result.id).mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(result.to_dict()))
        if timings := getattr(result, "timings", None):
            (folder / "requests.csv").write_text(
                "due_s,sent_s,ttft_s,tpot_s,e2e_s,failure\n" + "".join(map(_request, timings))
            )
        if result.basis == "measured" and place < 300:  # the page reads those of the newest alone
            (folder / "steps.csv").write_text(steps)
            (folder / "telemetry.csv").write_text(samples)
