"""Counts the bytes that kernels move, from their operands: an element once if it is read, and once if it is written.

That is the least that a kernel can move if nothing stays in the cache from the kernel before it. Scratch space and a
second read inside one kernel are not seen.
"""

import contextlib
import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from harness.traces.kinds import ATTENTION, GEMM, KERNELS, OPERATORS, classify

_NO_KERNEL = re.compile(r"empty|^(_unsafe_view|record_stream|set_|resize_|_local_scalar_dense|is_)")
_OVERWRITES = re.compile(r"^(_foreach_)?(copy|zero|fill|normal|uniform)_$")
_TAKES_ONLY_A_SHAPE = re.compile(r"_like$|^new_")
_GATHERS = ("embedding", "gather", "index", "index_select")
_SCATTERS = ("index_add_", "index_put", "index_put_", "scatter_", "scatter_add_")


class Traffic(TorchDispatchMode):
    """By kernel name. GEMMs, among which attention counts, are kept apart from the rest."""

    supports_higher_order_operators = True

    def __init__(self, device_type: str, launches: Callable[[], int]) -> None:
        super().__init__()
        self.bytes: Counter[str] = Counter()
        self.launches: Counter[str] = Counter()
        self._device_type, self._launches = device_type, launches

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or compiled code would fall back to eager

    @property
    def gemm_bytes(self) -> int:
        return sum(count for name, count in self.bytes.items() if is_gemm(name))

    @property
    def other_bytes(self) -> int:
        return self.bytes.total() - self.gemm_bytes

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):
            return func(*args, **kwargs)
        if func.namespace == "harness":  # it launches nothing but what it calls
            key = getattr(torch.DispatchKey, self._device_type.upper())
            with self:
                return func.redispatch(torch.DispatchKeySet(key), *args, **kwargs)
        operator, name = func._schema.name, func._schema.name.partition("::")[2]
        with self._launching(operator):
            result = func(*args, **kwargs)
        if not func.is_view and not _NO_KERNEL.search(name):
            self.bytes[operator] += self._operator_bytes(name, func._schema, args, kwargs, result)
        return result

    @contextlib.contextmanager
    def with_triton(self) -> Iterator[None]:
        """Inductor's kernels must have been compiled with its `benchmark_kernel`, which makes it count their bytes."""
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner
        from triton.runtime.jit import JITFunction

        run_generated, run_written = CachingAutotuner.run, JITFunction.run

        def generated(kernel: Any, *args: Any, **options: Any) -> Any:
            name, gb = kernel.inductor_meta["kernel_name"], kernel.inductor_meta.get("kernel_num_gb", math.inf)
            # Inductor's count knows of slices, but can exceed the operands where the kernel concatenates.
            in_place = [x for key, x in zip(kernel.fn.arg_names, args, strict=False) if key.startswith("in_out_ptr")]
            self.bytes[name] += round(min(gb * 1e9, self._size([args, in_place])))
            with self._launching(name):
                return run_generated(kernel, *args, **options)

        def written(kernel: Any, *args: Any, **options: Any) -> Any:
            with self._launching(kernel.__name__):
                compiled = run_written(kernel, *args, **options)
            given = dict(zip(kernel.arg_names, args, strict=False)) | options
            self.bytes[kernel.__name__] += self._size([given[name] for name in accessed(compiled.asm["ttir"])])
            return compiled

        with (
            self,
            mock.patch.object(CachingAutotuner, "run", generated),
            mock.patch.object(JITFunction, "run", written),
        ):
            yield

    @contextlib.contextmanager
    def _launching(self, name: str) -> Iterator[None]:
        before = self._launches()
        yield
        self.launches[name] += self._launches() - before

    def _operator_bytes(self, name: str, schema: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int:
        given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
        written = [each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        unread = [each.name for each in schema.arguments if each.is_out]
        if _OVERWRITES.search(name) or _TAKES_ONLY_A_SHAPE.search(name) or given.get("beta") == 0:
            unread.append("self")
        if name == "_fused_adamw_":  # it writes them only when it unscales them
            written.remove("grads")
        reads = [self._size(value) for argument, value in given.items() if argument not in unread]
        writes = self._size([given.get(argument) for argument in written] if written else result)
        if name in _GATHERS:
            reads[0] = min(reads[0], writes)
        elif name in _SCATTERS:
            reads[0] = writes = min(writes, sum(reads[1:]))
        return sum(reads) + writes

    def _size(self, values: Any) -> int:
        tensors = (each for each in tree_leaves(values) if isinstance(each, Tensor))
        return sum(_distinct_bytes(each) for each in tensors if each.device.type == self._device_type)


def is_gemm(kernel: str) -> bool:
    return classify(kernel, OPERATORS if "::" in kernel else KERNELS).kind in (GEMM, ATTENTION)


@functools.cache
def accessed(ttir: str) -> list[str]:
    """The arguments that a Triton kernel reads, and then those that it writes."""
    roots = {f"%{name}": name for name in re.findall(r"%(\w+): !tt\.ptr", ttir)}
    read, written = set(), set()
    for line in ttir.splitlines():
        roots |= {new: roots[old] for new, old in re.findall(r"(%\w+) = (%\w+)", line) if old in roots}  # a loop's
        result, operation, operands = re.match(r"\s*(?:(%\w+) = )?(\S*)(.*)", line).groups()  # type: ignore[union-attr]
        if (root := _first_root(re.findall(r"%\w+", operands), roots)) is None:
            continue
        if re.search("load|atomic", operation):
            read.add(root)
        if re.search("store|atomic", operation):
            written.add(root)
        if result and re.search(r"!tt\.(ptr|tensordesc)", operands) and not re.search("load|atomic", operation):
            roots[result] = root
    return [*sorted(read), *sorted(written)]


def _first_root(values: Iterable[str], roots: dict[str, str]) -> str | None:
    return next((roots[value] for value in values if value in roots), None)


def _distinct_bytes(tensor: Tensor) -> int:
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride or not size)
    return math.prod(sizes) * tensor.element_size()
