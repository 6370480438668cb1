#!/usr/bin/env python3
"""What the harness itself costs: measuring a step, and the commands that should answer at once. It uses the CPU."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch

from harness.config.compose import compose_spec
from harness.data.loader import Loader
from harness.data.sequences import SyntheticSequences
from harness.launch.channel import EVENT_FD, SUPERVISOR_PID, Channel
from harness.measure.device import Device
from harness.metrics.readings import Missing
from harness.workloads.pretrain import Pretraining

HARNESS = [sys.executable, "-m", "harness"]
STORED_RUNS, IDLE_STEPS, REPEATS = 10_000, 5000, 5


class IdleTrainer:
    """Trains nothing, so that all of a step's time is the loop's own."""

    local_work = torch.nn.Identity()
    outcome = torch.ones(()), torch.ones(())

    def step(self, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return self.outcome


def loop_cost_s() -> float:
    """Per step: making and loading the batch, the clock, reading the loss, and sending the event."""
    spec, device = compose_spec(["device=cpu"]), Device()
    spec = dataclasses.replace(spec, train=dataclasses.replace(spec.train, steps=IDLE_STEPS))
    os.environ |= {EVENT_FD: str(os.open(os.devnull, os.O_WRONLY)), SUPERVISOR_PID: str(os.getppid())}
    channel = Channel()
    trainer: Any = IdleTrainer()
    loader = Loader(SyntheticSequences(spec.model.vocab, spec.train.seq_len, 0), spec, 0, device.torch)
    loop = Pretraining(
        spec, device, trainer, loader, Missing("CPU"), lambda step: channel.send("step", step=vars(step))
    )
    loop.measure()
    return sum(step.time_s for step in loop.steps) / IDLE_STEPS


def command_s(*arguments: str, status: int = 0) -> float:
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        done = subprocess.run([*HARNESS, *arguments], stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - started)
        if done.returncode != status:
            raise SystemExit(f"harness {arguments[0]} exited with {done.returncode}")
    return median(times)


def fill_store(store: Path, result: dict[str, Any]) -> None:
    for number in range(STORED_RUNS):
        folder = store / f"{result['id']}-{number}"
        folder.mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(result | {"id": folder.name}))


def as_if_on_gpus(result: dict[str, Any]) -> dict[str, Any]:
    """A CPU run is never judged. With this config it fails its reference, which is the most that a report does."""
    config = compose_spec(["recipe=llama3_8b_pretrain_8gpu_h100_fp8cs"]).to_dict()
    metrics = result["metrics"] | {"tokens_per_s_per_gpu": 1.0}
    return result | {"config": config, "flags": [], "findings": {}, "metrics": metrics}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        one, many, judged = (Path(folder, name) for name in ("one", "many", "judged"))
        done = subprocess.run(
            [*HARNESS, "run", "device=cpu", f"store={one}", "--json"], capture_output=True, check=True
        )
        result = json.loads(done.stdout)
        fill_store(many, result)
        fill_store(judged, as_if_on_gpus(result))
        step_s, cost_s = result["metrics"]["step_time_s"], loop_cost_s()
        rows = [
            (f"loop cost, {cost_s * 1e3:.2f} ms of a {step_s * 1e3:.0f} ms step", 100 * cost_s / step_s, 1, "%"),
            ("--help", command_s("--help"), 1, "s"),
            ("plan", command_s("plan", "model=qwen3_235b_a22b", "hardware=gb300", "gpus=256"), 1, "s"),
            ("list, 1 run", command_s("list", f"store={one}"), 1, "s"),
            (f"list, {STORED_RUNS:,} runs", command_s("list", f"store={many}"), 2, "s"),
            (f"list --json, {STORED_RUNS:,} runs", command_s("list", f"store={many}", "--json"), 2, "s"),
            *(
                (
                    f"report{form}, {STORED_RUNS:,} runs",
                    command_s("report", f"store={judged}", *form.split(), status=3),
                    3,
                    "s",
                )
                for form in ("", " --json", " --format html")
            ),
        ]
    for name, value, target, unit in rows:
        print(f"{name:<42} {value:5.2f} {unit}  target {target} {unit}: {'met' if value < target else 'MISSED'}")
    return int(any(value >= target for _, value, target, _ in rows))


if __name__ == "__main__":
    raise SystemExit(main())
