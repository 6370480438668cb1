"""Short measurements of one device and of the links between devices, for `harness doctor --bench`."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import torch
import torch.distributed as dist

from harness.measure.bench import SIZES, node_pairings
from harness.measure.device import Device
from harness.metrics.bus import bus_gb_per_s
from harness.results.fabric import MARKED_ALL_REDUCE

_CHECKED_ROWS = 64
# torch 2.13 renamed both, and warns of the earlier names.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def _relative_error(found: torch.Tensor, right: torch.Tensor) -> float:
    """Taken on the host. It is not finite if `right` is all zero, as it is when the device drew no operands."""
    return float((found.cpu().float() - right).norm() / right.norm())


class Probes:
    """Every rank makes the same calls in the same order."""

    def __init__(self, device: Device, rank: int, hosts: Sequence[str]) -> None:
        self._device, self._rank, self._ranks = device, rank, len(hosts)
        self._sizes = SIZES[device.torch.type]
        self._nodes = [[r for r, host in enumerate(hosts) if host == node] for node in dict.fromkeys(hosts)]
        self._node = next(index for index, ranks in enumerate(self._nodes) if rank in ranks)
        self._dtype = getattr(torch, self._sizes.matmul_dtype)

    def measure(self) -> dict[str, float]:
        rates = self._matmul() | self._copy()
        return rates | (self._collectives() | self._links() | self._marked_all_reduce() if self._ranks > 1 else {})

    def host_copies(self) -> dict[str, float]:
        """A node's ranks take turns, as in nvbandwidth, since GPUs can share a PCIe switch or a socket's memory."""
        on_device = self._buffer(self._sizes.host_bytes)[0]
        sent, returned = torch.empty(2, len(on_device), pin_memory=on_device.is_cuda).uniform_()
        copies = {
            "host_to_device_gb_per_s": lambda: on_device.copy_(sent, non_blocking=True),
            "device_to_host_gb_per_s": lambda: returned.copy_(on_device, non_blocking=True),
        }
        rates = {}
        for turn in range(max(map(len, self._nodes))):
            for name, copy in copies.items():
                if turn == self._nodes[self._node].index(self._rank):
                    rates[name] = sent.nbytes / self._time_s(copy, self._sizes.link_calls) / 1e9
                else:
                    self._time_s(lambda: None, 1)
        some = slice(None, None, len(sent) // _CHECKED_ROWS**2)
        return rates | {"host_copy_error": _relative_error(returned[some], sent[some])}

    def _time_s(self, work: Callable[[], Any], calls: int) -> float:
        """Of one call: the median over rounds that start together, after a round to warm up."""
        times_s = []
        for _ in range(1 + self._sizes.rounds):
            if self._ranks > 1:
                dist.barrier()
            self._device.synchronize()
            start = self._device.mark()
            for _ in range(calls):
                work()
            end = self._device.mark()
            end.synchronize()
            times_s.append(start.elapsed_time(end) / 1e3 / calls)
        return median(times_s[1:])

    def _buffer(self, size_bytes: int, parts: int = 1) -> torch.Tensor:
        return torch.zeros(parts, size_bytes // 4 // parts, dtype=torch.float32, device=self._device.torch)

    def _matmul(self) -> dict[str, float]:
        side = self._sizes.matmul_side
        torch.manual_seed(0)  # the values decide the power drawn, and so the clock
        a, b, product = torch.randn(3, side, side, dtype=self._dtype, device=self._device.torch)
        time_s = self._time_s(lambda: torch.mm(a, b.T, out=product), self._sizes.local_calls)
        some = slice(None, None, side // _CHECKED_ROWS)
        error = _relative_error(product[some, some], a[some].cpu().float() @ b[some].cpu().float().T)
        return {"matmul_tflops": 2 * side**3 / time_s / 1e12, "matmul_error": error}

    def _copy(self) -> dict[str, float]:
        source, target = self._buffer(2 * self._sizes.copy_bytes, parts=2).uniform_()
        time_s = self._time_s(lambda: target.copy_(source), self._sizes.local_calls)
        some = slice(None, None, len(source) // _CHECKED_ROWS**2)
        error = _relative_error(target[some], source[some].cpu())
        return {"memory_gb_per_s": 2 * source.nbytes / time_s / 1e9, "copy_error": error}

    def _collectives(self) -> dict[str, float]:
        # NCCL is far slower on shares that are not multiples of 16 bytes, so nccl-tests rounds them down too.
        size_bytes = self._sizes.message_bytes - self._sizes.message_bytes % (16 * self._ranks)
        sent, received = (self._buffer(size_bytes, self._ranks) for _ in range(2))
        calls: dict[str, Callable[[], Any]] = {
            "all_reduce": lambda: dist.all_reduce(sent),
            "all_gather": lambda: _all_gather(received.view(-1), sent[0]),
            "reduce_scatter": lambda: _reduce_scatter(received[0], sent.view(-1)),
            "all_to_all": lambda: dist.all_to_all_single(received, sent),
        }
        times_s = {name: self._time_s(call, self._sizes.link_calls) for name, call in calls.items()}
        return {f"{name}_bus_gb_per_s": bus_gb_per_s(name, sent.nbytes, s, self._ranks) for name, s in times_s.items()}

    def _marked_all_reduce(self) -> dict[str, float]:
        """Bus bandwidth still grows past 1 GiB, so only this size can be held against the published marks."""
        if not self._sizes.marked_bytes:
            return {}
        try:
            values = self._buffer(self._sizes.marked_bytes)
        except torch.OutOfMemoryError:
            values = None
        fits = [False] * self._ranks
        dist.all_gather_object(fits, values is not None)  # every rank takes part, or none
        if values is None or not all(fits):
            return {}
        time_s = self._time_s(lambda: dist.all_reduce(values), calls=1)
        return {MARKED_ALL_REDUCE: bus_gb_per_s("all_reduce", values.nbytes, time_s, self._ranks)}

    def _links(self) -> dict[str, float]:
        """A collective is as slow for every rank. Exchanges between a few show where the slow link is."""
        here = self._nodes[self._node]
        rates = {"within_node_gb_per_s": self._exchange([rank for rank in here if rank != self._rank])}
        place, across = here.index(self._rank), []
        for partners in node_pairings(len(self._nodes)):
            there = self._nodes[partners[self._node]] if self._node in partners else []
            across.append(self._exchange(there[place : place + 1]))
        # A sound rank is slow only with its faulty neighbour, and a faulty one with both.
        rates["between_nodes_gb_per_s"] = max(across, default=0.0)
        return {name: rate for name, rate in rates.items() if rate}

    def _exchange(self, peers: Sequence[int]) -> float:
        """GB/s that this rank sends to its peers while it receives as much. One with none only keeps in step."""
        if not peers:
            self._time_s(lambda: None, 1)
            return 0.0
        sent, received = (self._buffer(self._sizes.message_bytes, len(peers)) for _ in range(2))
        operations = [
            dist.P2POp(operation, buffer[index], peer)
            for index, peer in enumerate(peers)
            for operation, buffer in ((dist.isend, sent), (dist.irecv, received))
        ]

        def exchange() -> None:
            for request in dist.batch_isend_irecv(operations):
                request.wait()

        return sent.nbytes / self._time_s(exchange, self._sizes.link_calls) / 1e9
