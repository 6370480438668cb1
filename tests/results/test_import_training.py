import json
from statistics import fmean

import pytest

from harness.config.errors import InputError
from tests.support.importing import read


def megatron(*lines, unit="ms", more=""):
    return "".join(
        f" iteration {number}/ 9000 | elapsed time per iteration ({unit}): {time} |{more} global batch size: 4 |\n"
        for number, time in lines
    )


def bar(steps, batch, times=None):
    """tqdm prints three digits wherever that is shorter."""

    def short(value):
        return min(str(float(value)), f"{value:.3g}".replace("e+0", "e+"), key=len)

    return "".join(
        f"Epoch 0: 1%| [00:01, global_step={step}.0, consumed_samples={short(batch * (step + 1))}, "
        f"train_step_timing in s={times[step] if times else 2}]\r"
        for step in steps
    )


def running_means(times):
    return [fmean(times[max(0, step - 4) : step + 1]) for step in range(len(times))]


@pytest.mark.parametrize(
    ("lines", "overrides", "step_time_s"),
    [
        ([(1, 42_000), (5, 10_000), (10, 2000), (15, 2000)], ["train.warmup=1"], 2),
        ([(1, 42_000), (5, 10_000), (10, 2000), (15, 2000)], ["train.warmup=0"], 70 / 15),
        ([(1, 42_000), (5, 10_000)], [], None),
        ([(101, 42_000), (105, 10_000), (110, 2000)], [], 2),
        ([(1, 42_000), (2, 22_000), (3, 2000), (4, 2000)], ["train.warmup=1"], 2),
        ([(1, 42_000), (2, 5000), (3, 2000), (4, 2000)], ["train.warmup=1"], 3),
    ],
    ids=["left out", "counted once", "nothing else", "resumed", "a line a step", "a timer that was reset"],
)
def test_megatrons_second_line_may_hold_the_first_step(tmp_path, lines, overrides, step_time_s):
    (run,) = read(tmp_path, megatron(*lines), *overrides)
    assert run.metrics["step_time_s"] == pytest.approx(step_time_s)


def test_megatrons_power_and_memory(tmp_path):
    log = megatron(
        *((n, 2000) for n in (10, 20, 30)), more=" energy per GPU (J/iter/GPU): 1000.0 | power per GPU (W/GPU): 500.0 |"
    )
    log += (
        "[Rank 0] (after 10 iterations) memory (MB) | allocated: 1.0 | max allocated: 2048.0 | max reserved: 3072.0\n"
    )
    (run,) = read(tmp_path, log, "gpus=2", "train.seq_len=1000")
    expected = {"power_w": 500, "energy_j": 20 * 2 * 1000, "tokens_per_joule": 2, "peak_memory_bytes": 2 * 2**30}
    assert run.metrics.items() >= expected.items()
    assert read(tmp_path, log)[0].missing["energy_j"] == "set gpus"


def test_megatron_deepspeed(tmp_path):
    log = "".join(
        megatron((n, 1.5), unit="s", more=f" consumed samples: {4 * n} | consumed tokens: {4 * n * 300} |")
        for n in range(1, 5)
    )
    assert read(tmp_path, log)[0].metrics["tokens_per_s"] == 800


@pytest.mark.parametrize(("tokens", "batch"), [(8000, 8), (8500, None)])
def test_torchtitan_states_its_tokens(tmp_path, tokens, batch):
    log = (
        "Building device mesh with parallelism: pp=1, dp_replicate=1, dp_shard=2, cp=1, tp=2, ep=2\n"
        f"initialized with 4000 tokens per DP rank, {tokens} tokens per train step, maximum context length 1000, x\n"
    ) + "".join(f"step: {n}  loss: 3.0  tps: 500  mfu: 9%\n" for n in (1, 10, 20))
    (run,) = read(tmp_path, log)
    assert (run.metrics["step_time_s"], run.setting("train.global_batch")) == (tokens / 2000, batch)
    with pytest.raises(InputError, match="global_batch=16 contradicts"):
        read(tmp_path, log, "train.global_batch=16")


@pytest.mark.parametrize(
    ("log", "batch"),
    [
        (bar(range(9), 1536), 1536),
        (bar(range(100, 160), 1536), 1536),
        (bar([999], 128), 128),
        (bar(range(900, 902), 1536), None),
        (bar(range(4), 8) + bar(range(4, 9), 16), None),
    ],
    ids=["exact", "rounded", "one line", "too few", "changing"],
)
def test_nemos_count_of_samples_gives_the_batch_where_it_fixes_it(tmp_path, log, batch):
    assert read(tmp_path, log)[0].setting("train.global_batch") == batch


def test_a_batch_that_the_count_rules_out_is_refused(tmp_path):
    with pytest.raises(InputError, match="gives 1536 samples a step"):
        read(tmp_path, bar(range(9), 1536), "train.global_batch=512")


def test_nemos_running_mean_holds_the_first_step_for_five_lines(tmp_path):
    times = running_means([90, *[3] * 6])
    records = [{"step": "PARAMETER", "data": {"cfg/global_batch_size": 6, "cfg/encoder_seq_length": 100}}]
    records += [{"data": {"global_step": n, "train_step_timing in s": time}} for n, time in enumerate(times)]
    dllogger = "".join(f"DLLL {json.dumps(record | {'timestamp': '86400.0'})}\n" for record in records)
    for log in (dllogger, bar(range(7), 6, times), dllogger + bar(range(7), 6, times)):
        (run,) = read(tmp_path, log, "train.seq_len=100")
        assert (run.metrics["tokens_per_s"], run.metrics["step_time_p99_s"]) == (200, None)
    assert read(tmp_path, dllogger)[0].started_at.startswith("1970-01-02")


def test_mlperf_counts_its_first_line_and_gives_way_to_a_frameworks_own(tmp_path):
    events = [{"key": "global_batch_size", "value": 2}, {"key": "max_sequence_length", "value": 101}]
    events += [
        {"key": "tracked_stats", "value": {"train_step_time": s}, "metadata": {"step": n, "samples_count": 2 * n + 2}}
        for n, s in ((9, 1.0), (19, 1.02))
    ]
    log = "".join(f" 0: :::MLLOG {json.dumps(event)}\n" for event in events)
    (run,) = read(tmp_path, log)
    assert (run.metrics["tokens_per_s"], run.flags) == (pytest.approx(200), ["few_steps"])
    assert read(tmp_path, log + megatron((7, 3000)))[0].metrics["step_time_s"] == 3


def test_the_trainers_summary_in_each_form(tmp_path):
    summary = {"train_runtime": 3700.5, "train_samples_per_second": 8.0, "train_steps_per_second": 0.25}
    table = "".join(f"  {name} = {value}\n" for name, value in (summary | {"train_runtime": "1:01:40.50"}).items())
    for content in (table, f"{summary}\n***** train metrics *****\n{table}", json.dumps(summary, indent=1)):
        (run,) = read(tmp_path, content, "train.seq_len=100")
        assert (run.metrics["step_time_s"], run.metrics["tokens_per_s"], run.metrics["window_s"]) == (4, 800, 3700.5)
        assert "include the warm-up" in run.findings["no_warmup"]
    slow = json.dumps(summary | {"train_steps_per_second": 0.002})
    assert "rounded" in read(tmp_path, slow)[0].flags
    assert read(tmp_path, slow, "train.global_batch=4800")[0].metrics["step_time_s"] == 600
