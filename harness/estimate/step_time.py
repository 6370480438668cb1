"""From the counted work and a GPU generation's constants to the time of a step, by part."""

import functools
import math
import operator
from collections.abc import Mapping

from harness.estimate.collectives import Transfer
from harness.estimate.work import Block, Work

# Each is the share of a quoted peak that is reached, but for `kernels_per_ms`, the host's rate of launches, and
# `experts`, the speed of routed experts' kernels over that of dense ones.
Constants = Mapping[str, float]

PARTS = (
    "products", "attention", "scan", "memory_traffic", "host", "tensor_parallel", "context_parallel",
    "expert_parallel", "pipeline_transfers", "pipeline_bubble", "data_parallel", "optimizer",
)  # fmt: skip
_HIDDEN = 0.8  # of an overlapped transfer: the rest is lost to the SMs and bandwidth that it takes


def step_parts(work: Work, constants: Constants) -> dict[str, float]:
    """Seconds on the slowest pipeline rank. A collective counts only for the time that compute does not hide."""
    kinds = work.kinds
    layers = [_layer(kind.layer, kind.routed, work.products, constants) for kind in kinds]
    head = _compute(work.head, work.products, constants)
    head["host"] = _host_s(sum(head.values()), work.head.kernels, constants)
    gpu_s, head_s = [sum(layer.values()) for layer in layers], sum(head.values())

    @functools.cache
    def pace(heads: int, *counts: int) -> tuple[float, float]:
        """A rank's time for one micro-batch, and the host's part of that."""
        busy_s = sum(map(operator.mul, counts, gpu_s))
        host_s = _host_s(busy_s, sum(n * kind.layer.kernels for n, kind in zip(counts, kinds, strict=True)), constants)
        return busy_s + host_s + heads * head_s, host_s

    ranks = list(zip((heads for _, heads in work.ranks), *(kind.counts for kind in kinds), strict=True))
    times = [pace(*rank)[0] for rank in ranks]
    pass_s, passes = max(times), work.micro_batches
    slowest = ranks[times.index(pass_s)]
    parts = dict.fromkeys(PARTS, 0.0) | {"host": passes * pace(*slowest)[1]}
    for count, block in zip(slowest, (head, *layers), strict=True):
        for name, seconds in block.items():
            parts[name] += passes * count * seconds
    interleaved = work.chunks > 1
    parts["pipeline_transfers"] = passes * _exposed(work.handover, pass_s * interleaved, constants)
    parts["pipeline_bubble"] = (sum(times) - pass_s) / work.chunks
    # Gradients are final only in the last micro-batch, or in an interleaved pipeline's last group of them.
    cover_s = pass_s * (len(times) * (1 - 1 / work.chunks) if interleaved else 1)
    parts["data_parallel"] = passes * _exposed(work.sharding, pass_s, constants)
    parts["data_parallel"] += _exposed(work.reduction, cover_s, constants)
    parts["optimizer"] = work.optimizer_s / constants["memory"]
    return parts


def step_time_s(work: Work, constants: Constants) -> float:
    return sum(step_parts(work, constants).values())


def _compute(block: Block, products: str, constants: Constants) -> dict[str, float]:
    return {
        "products": block.products_s / constants[products] + block.bf16_products_s / constants["bf16"],
        "attention": block.attention_s / constants["attention"],
        "scan": block.scan_s and block.scan_s / constants["scan"],
        "memory_traffic": block.memory_s / constants["memory"],
    }


def _layer(block: Block, routed: Block, products: str, constants: Constants) -> dict[str, float]:
    own, experts = _compute(block, products, constants), _compute(routed, products, constants)
    parts = {name: own[name] + experts[name] / constants["experts"] for name in own}
    compute_s = sum(parts.values())
    for name, transfer, overlaps in block.transfers:
        cover_s = parts["attention"] if name == "context_parallel" else compute_s
        parts[name] = _exposed(transfer, cover_s * overlaps, constants)
    return parts


def _host_s(gpu_s: float, kernels: float, constants: Constants) -> float:
    """The host runs ahead of long kernels and falls behind short ones, so the slower one sets the pace, softly."""
    return math.hypot(gpu_s, kernels / constants["kernels_per_ms"] / 1e3) - gpu_s


def _exposed(transfer: Transfer, cover_s: float, constants: Constants) -> float:
    seconds = max(transfer.link_s / constants["link"], transfer.network_s / constants["network"])
    return seconds - _HIDDEN * min(seconds, cover_s)
