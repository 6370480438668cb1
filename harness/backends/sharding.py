"""Two ways to keep fp32 master weights behind a model that computes in bf16, with the same arithmetic in each."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from harness.config.spec import Spec
from harness.models.decoder import Decoder

Fill = Callable[[str, Tensor, int], None]


class MasterWeights(Protocol):
    parameters: list[Tensor]  # fp32, for the optimizer
    copies: dict[Tensor, Tensor]  # of each of them that the model does not use itself

    def before_pass(self, last: bool) -> None:
        """Called before each micro-batch."""

    def take_gradients(self) -> dict[Tensor, Tensor]:
        """The sum over the passes for each of `parameters`, which keep none."""

    def after_update(self) -> None:
        """Renews `copies` after `parameters` have changed."""


def materialise(model: Decoder, spec: Spec, device: torch.device, fill: Fill) -> MasterWeights:
    """Give memory and starting values to a model that was built on `meta`."""
    return (Sharded if spec.gpus > 1 else Whole)(model, spec, device, fill)


def local(tensor: Any) -> Tensor:
    """This rank's shard, or all of a tensor that has none."""
    return (tensor.to_local() if hasattr(tensor, "to_local") else tensor).detach()


class Whole:
    """One rank. FSDP would copy and cast every weight for each micro-batch; this does it once a step."""

    def __init__(self, model: Decoder, spec: Spec, device: torch.device, fill: Fill) -> None:
        dtype = getattr(torch, spec.precision.dtype)
        model.to(dtype).to_empty(device=device)
        self.parameters: list[Tensor] = []
        self.copies: dict[Tensor, Tensor] = {}
        self._compiled, self._last_pass = spec.train.compile, False
        for name, working in model.named_parameters():
            master: Tensor = working
            if dtype != torch.float32:
                master = nn.Parameter(torch.empty_like(working, dtype=torch.float32))
                working.register_post_accumulate_grad_hook(self._accumulate_into(master))
                self.copies[master] = working
            fill(name, master.detach(), 0)
            self.parameters.append(master)
        self.after_update()

    def before_pass(self, last: bool) -> None:
        self._last_pass = last

    def take_gradients(self) -> dict[Tensor, Tensor]:
        unsummed = _take_gradients(self.copies.values())
        waiting = {master: unsummed[copy] for master, copy in self.copies.items() if copy in unsummed}
        return _take_gradients(self.parameters) | waiting

    @torch.no_grad()
    def after_update(self) -> None:
        if self.copies:
            torch._foreach_copy_(list(self.copies.values()), list(self.copies))

    def _accumulate_into(self, master: Tensor) -> Callable[[Tensor], None]:
        def accumulate(working: Tensor) -> None:
            assert working.grad is not None
            if master.grad is not None:
                master.grad.add_(working.grad)
            elif self._compiled and self._last_pass and master.dim() > 1:
                return  # a single pass has nothing to sum, and the compiled update reads bf16
            else:
                master.grad = working.grad.float().contiguous()
            working.grad = None

        return accumulate


def _take_gradients(parameters: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    gradients = {parameter: parameter.grad for parameter in parameters if parameter.grad is not None}
    for parameter in gradients:
        parameter.grad = None
    return gradients


class Sharded:
    """FSDP2 over a mesh of replicas by shards. With one shard it is plain data parallelism."""

    def __init__(self, model: Decoder, spec: Spec, device: torch.device, fill: Fill) -> None:
        # Imported here because it takes a second, which a run on one rank need not pay.
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
        from torch.distributed.tensor import DTensor

        replicas = spec.gpus // spec.shards
        shape = {"replica": replicas, "shard": spec.shards} if replicas > 1 else {"shard": spec.shards}
        mesh = init_device_mesh(device.type, tuple(shape.values()), mesh_dim_names=tuple(shape))
        dtype = getattr(torch, spec.precision.dtype)
        policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        reshard = spec.parallel.reshard_after_forward and spec.shards > 1
        layers = [*model.blocks, *model.mtp]
        for unit in layers if spec.model.tied_embeddings else [model.embedding, *layers]:
            fully_shard(unit, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
        if not spec.model.tied_embeddings:
            fully_shard(model.head, mesh=mesh, mp_policy=policy, reshard_after_forward=False)
        self._root = fully_shard(model, mesh=mesh, mp_policy=policy, reshard_after_forward=False)
        self._replicated = replicas > 1

        model.to_empty(device=device)
        for name, parameter in model.named_parameters():
            assert isinstance(parameter, DTensor)
            rows_per_shard = -(-len(parameter) // spec.shards)
            fill(name, local(parameter), rows_per_shard * mesh.get_local_rank("shard"))
        self.parameters: list[Tensor] = list(model.parameters())
        self.copies: dict[Tensor, Tensor] = {}

    def before_pass(self, last: bool) -> None:
        # Shards are reduced after every pass, which keeps gradients small. Replicas need to agree only once.
        if self._replicated:
            self._root.set_requires_all_reduce(last)

    def take_gradients(self) -> dict[Tensor, Tensor]:
        return _take_gradients(self.parameters)

    def after_update(self) -> None:
        pass
