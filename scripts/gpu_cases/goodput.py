"""Faults and recovery on a GPU. The tests do the same on a CPU."""

import shutil

from gpu_cases.framework import Figures, Node

_JOB = "model=llama32_1b model.layers=2 precision=fp8ds train.steps=40 train.warmup=3 train.seq_len=2048"
_FAULTS = "checkpoint.every=8 faults=[kill@12,hang@22,preempt@30] heartbeat.timeout_s=20"
MAX_LOSS_GAP = 0.01  # a GPU's attention gradients are not summed in a fixed order


def check(node: Node) -> Figures:
    job = [*_JOB.split(), f"gpus={min(node.gpus, 2)}"]
    plain = node.run(*job)["metrics"]
    scratch = node.folder / "checkpoints"
    try:
        metrics = node.run(*job, *_FAULTS.split(), f"checkpoint.dir={scratch}")["metrics"]
    finally:
        shutil.rmtree(scratch, ignore_errors=True)  # gigabytes, which the archive does not want
    gap = max(abs(ours / theirs - 1) for ours, theirs in zip(metrics["losses"], plain["losses"], strict=True))
    node.judge(
        "each fault gives a restart", metrics["restarts"] == 3, f"three faults gave {metrics['restarts']} restarts"
    )
    node.judge("the losses agree", gap < MAX_LOSS_GAP, f"the losses are {gap:.2%} from an unfaulted run's")
    node.judge("lost energy is measured", metrics["lost_energy_j"], "the energy of the lost time was not measured")
    shown = ("goodput", "badput_s", "save_cost_s", "fault_cost_s", "lost_energy_j", "checkpoint_bytes")
    return {name: metrics[name] for name in shown} | {"loss_gap": gap}
