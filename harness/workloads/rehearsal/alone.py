"""Makes this process one rank of a job whose other ranks do not exist."""

import functools
from typing import Any

import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # noqa: F401 (it registers the `fake` backend)

_NCCL_ID_BYTES = 128


class _AnsweringStore(dist.Store):
    """Whatever NCCL waits for is there already."""

    def set(self, *_: Any) -> None:
        pass

    def wait(self, *_: Any) -> None:
        pass

    def get(self, *_: Any) -> bytes:
        return bytes(_NCCL_ID_BYTES)

    def add(self, key: str, amount: int) -> int:
        return amount

    def check(self, *_: Any) -> bool:
        return False

    def clone(self) -> "_AnsweringStore":
        return self


_STORE = _AnsweringStore()  # torch's C++ side does not keep the Python object alive


def join_alone(rank: int, ranks: int) -> None:
    """torch's real NCCL process group runs, over the null GPU's NCCL. Gloo would wait for ever, so it is faked."""
    if ranks == 1:
        return
    dist.init_process_group("nccl", store=_STORE, rank=rank, world_size=ranks)
    new_group: Any = dist.new_group

    @functools.wraps(new_group)
    def without_gloo(*arguments: Any, backend: str | None = None, **options: Any) -> Any:
        return new_group(*arguments, backend="fake" if backend == "gloo" else backend, **options)

    dist.new_group = without_gloo
