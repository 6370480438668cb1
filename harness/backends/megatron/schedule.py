"""One step's forward and backward passes, through Megatron's pipeline schedule and its CUDA graphs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.utils import get_attr_wrapped_model
from torch import Tensor

from harness.backends.megatron.configs import Configs
from harness.backends.megatron.overflows import Overflows
from harness.backends.megatron.packs import packed_inputs, packed_params
from harness.backends.trainer import Ranges
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.data.batch import Batch


def is_whole_step_graph(config: Any) -> bool:
    """Older releases spell it as a scope of the `local` implementation."""
    scopes = [getattr(scope, "name", scope) for scope in getattr(config, "cuda_graph_scope", None) or ()]
    return config.cuda_graph_impl == "full_iteration" or (
        config.cuda_graph_impl == "local" and "full_iteration" in scopes
    )


def _reads_tokens(chunk: Any) -> bool:
    return any(get_attr_wrapped_model(chunk, part) for part in ("pre_process", "post_process", "mtp_process"))


class Schedule:
    def __init__(self, spec: Spec, configs: Configs, chunks: list[Any], optimizer: Any, device: torch.device) -> None:
        self._spec, self._configs, self._chunks, self._optimizer = spec, configs, chunks, optimizer
        self._steps, self.overflows = 0, Overflows()
        self._ranges: Ranges = contextlib.nullcontext
        config, train = configs.model, spec.train
        if config.cuda_graph_impl != "none" and train.warmup <= config.cuda_graph_warmup_steps:
            raise InputError(
                f"CUDA graphs are captured in step {config.cuda_graph_warmup_steps + 1}, "
                f"so train.warmup={train.warmup} would put the capture in the measured window."
            )
        self._positions = self._own_part(torch.arange(train.seq_len, device=device).expand(train.micro_batch, -1))
        self._mask = torch.ones_like(self._positions, dtype=torch.float32)
        # Megatron divides a pass's loss by this. A pack's mask holds each token's weight already.
        self._tokens = torch.tensor(1 if spec.fine_tunes else self._mask.numel(), dtype=torch.int, device=device)
        # A pass's packs are laid end to end.
        self._rows = 1 if spec.fine_tunes else train.micro_batch
        self._length = train.micro_batch * train.seq_len // self._rows
        # A whole-step graph copies the batch anew for each chunk that is given it, while the GPU waits.
        self._reading = [_reads_tokens(chunk) for chunk in chunks]
        self._run = self._wrapped(get_forward_backward_func())

    def capture_if_due(self) -> None:
        config = self._configs.model
        if config.cuda_graph_impl == "transformer_engine" and self._steps == config.cuda_graph_warmup_steps:
            self._capture_layers()

    def run(self, batch: Batch | Tensor, ranges: Ranges = contextlib.nullcontext) -> list[Tensor]:
        """Each micro-batch's mean loss on the last pipeline stage, and nothing on the others."""
        self._steps, self._ranges = self._steps + 1, ranges
        passes = [self._inputs(each) for each in Batch.of(batch)]
        bare = [{name: each[name] for name in ("boundaries", "longest")} for each in passes if self._spec.fine_tunes]
        losses = self._run(
            forward_step_func=self._forward,
            data_iterator=[iter(passes) if reads else iter(bare) if bare else None for reads in self._reading],
            model=self._chunks,
            num_microbatches=len(passes),
            seq_length=self._length,
            micro_batch_size=self._rows,
            forward_only=False,
        )
        self.overflows.end_step()
        return [entry["loss"] for entry in losses]

    def _inputs(self, one_pass: Batch) -> dict[str, Any]:
        if self._spec.fine_tunes:
            return packed_inputs(one_pass)
        return {"tokens": self._own_part(one_pass.tokens), "labels": self._own_part(one_pass.targets)}

    def _wrapped(self, run: Callable[..., Any]) -> Callable[..., Any]:
        config, ddp = self._configs.model, self._configs.ddp
        if is_whole_step_graph(config):
            from megatron.core.full_cuda_graph import FullCudaGraphWrapper

            config.batch_p2p_sync = False  # 0.16 would synchronize the device inside the capture
            pool = {"use_single_mempool": True} if getattr(config, "cuda_graph_use_single_mempool", False) else {}
            run = FullCudaGraphWrapper(run, cuda_graph_warmup_steps=config.cuda_graph_warmup_steps, **pool)
        if getattr(config, "moe_expert_rank_capacity_factor", None) is not None:
            # It takes a step again if the fixed buffers overflowed, so no token is dropped.
            from megatron.core.transformer.moe.paged_stash import PagedStashRunner

            shared_buffer = ddp.reuse_grad_buf_for_mxfp8_param_ag and ddp.overlap_param_gather
            run = PagedStashRunner(config, shared_buffer, self._chunks, self._optimizer, run)
            self.overflows.watch(run, config.cuda_graph_warmup_steps if is_whole_step_graph(config) else 0)
        return run

    def _capture_layers(self) -> None:
        from megatron.core.transformer.cuda_graphs import TECudaGraphHelper

        ddp = self._configs.ddp
        helper = TECudaGraphHelper(self._chunks, self._configs.model, self._length, self._rows, [self._optimizer])
        # The hooks that gather weights must not be captured. They are called by hand before each replay.
        hooked = self._chunks if ddp.overlap_param_gather and not ddp.use_megatron_fsdp else []
        for chunk in hooked:
            chunk.disable_forward_pre_hook(param_sync=False)
        helper.create_cudagraphs()
        for chunk in hooked:
            chunk.enable_forward_pre_hook()
        if hooked:
            helper.cuda_graph_set_manual_hooks()

    def _forward(self, passes: Iterator[dict[str, Any]] | None, chunk: Any, return_schedule_plan: bool = False) -> Any:
        """With overlapped all-to-all, Megatron asks for a plan and interleaves two micro-batches by itself."""
        inputs = {} if passes is None else next(passes)
        positions, mask = inputs.get("positions", self._positions), inputs.get("mask", self._mask)
        call, loss = chunk.build_schedule_plan if return_schedule_plan else chunk, self._loss
        if self._spec.fine_tunes:
            packs = packed_params(self._spec, inputs["boundaries"], inputs["longest"])
            call, loss = functools.partial(call, packed_seq_params=packs), functools.partial(self._masked_loss, mask)
        with contextlib.nullcontext() if return_schedule_plan else self._ranges("forward"):  # a plan runs later
            output = call(inputs.get("tokens"), positions, None, labels=inputs.get("labels"), loss_mask=mask)
        return output, loss

    def _loss(self, by_token: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        total = by_token.float().sum()
        return total, self._tokens, {"loss": total.detach() / by_token.numel()}

    def _masked_loss(self, mask: Tensor, by_token: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        total = (by_token.float() * mask).sum()
        return total, self._tokens, {"loss": total.detach().clone()}  # Megatron divides the first in place

    def _own_part(self, sequences: Tensor) -> Tensor:
        ranks = self._spec.parallel.cp
        return context_part(sequences, parallel_state.get_context_parallel_rank(), ranks).contiguous()


def context_part(sequences: Tensor, rank: int, ranks: int) -> Tensor:
    """A piece from each end of the sequence, which gives every rank equal work under a causal mask."""
    if ranks == 1:
        return sequences
    pieces = sequences.chunk(2 * ranks, dim=1)
    return torch.cat([pieces[rank], pieces[-1 - rank]], dim=1)
