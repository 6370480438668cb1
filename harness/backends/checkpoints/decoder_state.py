"""The state of the `torch` and `te` backends. The bf16 weights are left out: they are the fp32 ones, rounded."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from harness.backends.checkpoints.pieces import Piece, random_state, unsplit
from harness.backends.checkpoints.te_scales import scales_key, te_scales
from harness.backends.decoder_trainer import DecoderTrainer
from harness.backends.sharding import local
from harness.backends.torch_adapter import TorchAdapter
from harness.backends.update import MOMENTS as MOMENTS
from harness.backends.update import adam_state as adam_state


def _put_rows(tensors: list[Tensor], stored: Tensor) -> None:
    for tensor, value in zip(tensors, stored, strict=True):
        tensor.copy_(value)


class DecoderState:
    def __init__(self, trainer: DecoderTrainer) -> None:
        self._trainer, self._spec, self._rank = trainer, trainer.spec, trainer.data_rank
        self._names = [name for name, _ in trainer.model.named_parameters()]

    @torch.no_grad()
    def pieces(self) -> list[Piece]:
        trainer, shards = self._trainer, self._spec.shards
        replica, shard = divmod(self._rank, shards)
        pieces, steps = [], []
        for index, (name, master) in enumerate(zip(self._names, trainer.weights.parameters, strict=True)):
            state = adam_state(trainer.optimizer, master)
            steps.append(state["step"])
            offsets = (-(-len(master) // shards) * shard, *[0] * (master.dim() - 1))
            owned = index % (self._spec.gpus // shards) == replica  # replicas share the writing
            tensors = {f"model.{name}": master} | {f"optimizer.{moment}.{name}": state[moment] for moment in MOMENTS}
            pieces += [Piece(key, local(value), offsets, tuple(master.shape), owned) for key, value in tensors.items()]

        pieces.append(
            unsplit("optimizer.steps", torch.stack(steps), self._rank == 0, functools.partial(_put_rows, steps))
        )
        if balancer := trainer.balancer:
            put_biases = functools.partial(_put_rows, balancer.biases)
            pieces.append(unsplit("model.expert_biases", torch.stack(balancer.biases), self._rank == 0, put_biases))
        return pieces + self._scales() + random_state(f"rank_{self._rank}_of_{self._spec.gpus}", trainer.device.torch)

    def loading(self) -> tuple[list[Piece], Callable[[], None]]:
        return self.pieces(), self._trainer.weights.after_update

    def _scales(self) -> list[Piece]:
        """They are the same on every rank."""
        adapter, precision, owned = self._trainer.adapter, self._spec.precision, self._rank == 0
        if precision.scaling != "delayed":
            return []
        key = scales_key(precision)
        if not isinstance(adapter, TorchAdapter):
            return te_scales(self._trainer.model, key, owned)
        assert adapter.delayed
        return [unsplit(key, adapter.delayed.history(), owned, adapter.delayed.resume, "FP8 scales")]
