"""Two ways to keep fp32 master weights behind a model that computes in bf16. A frozen weight has none."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from harness.config.spec import Spec
from harness.models.decoder import Decoder
from harness.precision.gradient_sum import GradientSum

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


@torch.no_grad()
def renew_amaxes(amaxes: dict[Tensor, Tensor]) -> None:
    for master, amax in amaxes.items():
        torch.linalg.vector_norm(master, math.inf, out=amax)


class Whole:
    """One rank. FSDP would copy and cast every weight for each micro-batch; this does it once a step."""

    def __init__(self, model: Decoder, spec: Spec, device: torch.device, fill: Fill) -> None:
        dtype = getattr(torch, spec.precision.dtype)
        model.to(dtype).to_empty(device=device)
        self.parameters: list[Tensor] = []
        self.copies: dict[Tensor, Tensor] = {}
        self.amaxes: dict[Tensor, Tensor] = {}  # the largest magnitude of some masters, renewed with the copies
        self._sums: dict[Tensor, GradientSum] = {}  # by the model's parameter
        self._vectors: list[Tensor] = []  # the masters of those with one dimension
        self._compiled, self._last_pass = spec.train.compile, False
        for name, working in model.named_parameters():
            if not working.requires_grad:
                fill(name, working.detach(), 0)
                continue
            master: Tensor = working
            if dtype != torch.float32:
                master = nn.Parameter(torch.empty_like(working, dtype=torch.float32))
                self.copies[master] = working
                if master.dim() > 1:
                    working.register_post_accumulate_grad_hook(self._accumulate_into(master))
                else:
                    self._vectors.append(master)
            self._sums[working] = GradientSum(master, spec.train.compile)
            fill(name, master.detach(), 0)
            self.parameters.append(master)
        self.after_update()

    def gradient_sum(self, parameter: Tensor) -> GradientSum:
        """Of a parameter of the model, for a layer that adds to it itself."""
        return self._sums[parameter]

    def use_master(self, module: Any) -> None:
        """Gives the module its fp32 weight, and frees the copy."""
        gradients = self._sums.pop(module.weight)
        self.copies.pop(gradients.master, None)
        module.weight, self._sums[gradients.master] = gradients.master, gradients

    def watch_amaxes(self, masters: list[Tensor]) -> Tensor:
        """Gives the vector that holds them."""
        amaxes = masters[0].new_empty(len(masters))
        self.amaxes |= zip(masters, amaxes, strict=True)
        renew_amaxes(self.amaxes)
        return amaxes

    def take_squares(self) -> dict[Tensor, Tensor]:
        """For some masters, values that add up to the squared norm of this step's gradient."""
        squares = {each.master: each.squares for each in self._sums.values() if each.squares is not None}
        for each in self._sums.values():
            each.squares = None
        return squares

    def before_pass(self, last: bool) -> None:
        self._last_pass = last
        self._sum_vectors()

    def take_gradients(self) -> dict[Tensor, Tensor]:
        self._sum_vectors()
        unsummed = _take_gradients(self.copies.values())
        waiting = {master: unsummed[copy] for master, copy in self.copies.items() if copy in unsummed}
        return _take_gradients(self.parameters) | waiting

    @torch.no_grad()
    def after_update(self) -> None:
        if self.copies:
            torch._foreach_copy_(list(self.copies.values()), list(self.copies))
        renew_amaxes(self.amaxes)

    @torch.no_grad()
    def _sum_vectors(self) -> None:
        """All at once, since each alone would cost a launch in every pass."""
        masters = [master for master in self._vectors if self.copies[master].grad is not None]
        if not masters:
            return
        wide = [torch.empty_like(master) for master in masters]
        torch._foreach_copy_(wide, list(_take_gradients([self.copies[master] for master in masters]).values()))
        if earlier := [(new, old.grad) for new, old in zip(wide, masters, strict=True) if old.grad is not None]:
            torch._foreach_add_(*map(list, zip(*earlier, strict=True)))
        for master, total in zip(masters, wide, strict=True):
            master.grad = total

    def _accumulate_into(self, master: Tensor) -> Callable[[Tensor], None]:
        def accumulate(working: Tensor) -> None:
            if working.grad is None:  # the layer has added it itself
                return
            if master.grad is not None:
                self._sums[working].add(working.grad)
            elif self._compiled and self._last_pass:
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

        replicas = spec.gpus // spec.shards
        shape = {"replica": replicas, "shard": spec.shards} if replicas > 1 else {"shard": spec.shards}
        mesh = init_device_mesh(device.type, tuple(shape.values()), mesh_dim_names=tuple(shape))
        dtype = getattr(torch, spec.precision.dtype)
        gathered = None if spec.shards_frozen_codes else dtype  # codes must not be cast, and adapters cast themselves
        policy = MixedPrecisionPolicy(gathered, reduce_dtype=torch.float32, cast_forward_inputs=False)
        reshard = spec.parallel.reshard_after_forward and spec.shards > 1
        frozen = {parameter for parameter in model.parameters() if not parameter.requires_grad}
        for name, parameter in model.named_parameters():
            if parameter in frozen and not name.endswith(".codes"):
                parameter.data = parameter.data.to(dtype)
        # With one shard FSDP would only keep a second copy of a frozen weight.
        ignored = frozen if spec.shards == 1 else None
        shard = functools.partial(fully_shard, mesh=mesh, mp_policy=policy, ignored_params=ignored)
        layers = [*model.blocks, *model.mtp]
        for unit in layers if spec.model.tied_embeddings else [model.embedding, *layers]:
            shard(unit, reshard_after_forward=reshard)
        if not spec.model.tied_embeddings:
            shard(model.head, reshard_after_forward=False)
        self._root = shard(model, reshard_after_forward=False)
        self._replicated = replicas > 1

        model.to_empty(device=device)
        for name, parameter in model.named_parameters():
            rows_per_shard = -(-len(parameter) // spec.shards)
            fill(name, local(parameter), rows_per_shard * mesh.get_local_rank("shard"))
        self.parameters: list[Tensor] = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.copies: dict[Tensor, Tensor] = {}

    def before_pass(self, last: bool) -> None:
        # Shards are reduced after every pass, which keeps gradients small. Replicas need to agree only once.
        if self._replicated:
            self._root.set_requires_all_reduce(last)

    def take_gradients(self) -> dict[Tensor, Tensor]:
        return _take_gradients(self.parameters)

    def after_update(self) -> None:
        pass
