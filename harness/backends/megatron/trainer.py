"""The `megatron` backend: Megatron-Core's data parallelism and distributed optimizer around its schedule."""

import contextlib
import types
from typing import Any

import torch
from megatron.core import full_cuda_graph, parallel_state
from megatron.core.distributed import DistributedDataParallel, finalize_model_grads
from megatron.core.num_microbatches_calculator import reconfigure_num_microbatches_calculator
from megatron.core.optimizer import get_megatron_optimizer
from megatron.core.transformer.module import Float16Module
from torch import Tensor, nn

from harness.backends.cpu_kernels import describe_cpu_kernels
from harness.backends.megatron.configs import Configs, build_configs
from harness.backends.megatron.layer_wise import buffer_layouts
from harness.backends.megatron.local_layers import has_fla
from harness.backends.megatron.lora import add_adapters, check_adapters
from harness.backends.megatron.model import build_chunks, start_parallelism, start_tp_overlap
from harness.backends.megatron.packs import keep_within_examples
from harness.backends.megatron.proof import (
    check_packs_were_fused,
    fused_expert_kernel,
    holds_quantized_weights,
    last_attention_kernel,
    prove_step,
)
from harness.backends.megatron.schedule import Schedule
from harness.backends.megatron.weights import Filler
from harness.backends.trainer import UNKNOWN_NORM, Observation, Ranges
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.data.batch import Batch
from harness.measure.device import Device
from harness.models.weights import WeightSource


class MegatronTrainer:
    def __init__(self, spec: Spec, device: Device, source: WeightSource, with_te: bool) -> None:
        if spec.precision.report_error:
            raise InputError("precision.report_error needs backend=torch or backend=te.")
        self.spec, self.device, self._with_te = spec, device, with_te
        self.configs = configs = build_configs(spec, with_te)
        if configs.model.cuda_graph_impl == "transformer_engine":
            _leave_default_stream()
        start_parallelism(spec, configs.model, device.collectives, configs.ddp.num_distributed_optimizer_instances)
        if configs.model.tp_comm_overlap:
            start_tp_overlap(spec, configs.model)
        reconfigure_num_microbatches_calculator(  # graph capture reads the count from it
            rank=torch.distributed.get_rank(),
            rampup_batch_size=None,
            global_batch_size=spec.train.global_batch,
            micro_batch_size=spec.train.micro_batch,
            data_parallel_size=spec.data_ranks,
        )
        self.data_rank: int = parallel_state.get_data_parallel_rank()
        self.local_work = nn.Identity()  # never called: its modules communicate, or run inside a graph
        self.models = self._build_models(source)
        for model in self.models if spec.fine_tunes else ():
            keep_within_examples(model, spec)
            if spec.uses_lora:
                add_adapters(model, spec, configs.model, source)
        self.chunks = _data_parallel(self.models, configs)
        self.optimizer: Any = get_megatron_optimizer(configs.optimizer, self.chunks, use_gloo_process_groups=False)
        _connect(configs, self.chunks, self.optimizer)
        self._schedule = Schedule(spec, configs, self.chunks, self.optimizer, device.torch)
        self._products: int | None = None

    def step(self, batch: Batch | Tensor, lr: float, ranges: Ranges = contextlib.nullcontext) -> tuple[Tensor, Tensor]:
        # Megatron compiles its small fused functions. They are part of a GPU's speed, and only delay a CPU.
        stance = "force_eager" if self.device.torch.type == "cpu" else "default"
        with torch.compiler.set_stance(stance), self._counting_first_step():
            self._schedule.capture_if_due()  # first, as it zeroes the buffer through which MXFP8 weights are gathered
            self._clear_gradients()
            with ranges("forward_backward"), self.device.kernels(self.spec):
                losses = self._schedule.run(batch, ranges)
            with ranges("optimizer"):
                for group in self.optimizer.param_groups:
                    group["lr"], group["weight_decay"] = lr, self.spec.train.weight_decay * group.get("wd_mult", 1.0)
                _, norm, _ = self.optimizer.step()
        zero = torch.zeros((), device=self.device.torch)
        # The loop averages over all ranks, and only the last stage's have a loss.
        loss = torch.stack(losses).mean() * self.spec.parallel.pp if losses else zero
        if losses and self.spec.fine_tunes and self.spec.parallel.cp > 1:  # a rank's piece may hold no answer at all
            torch.distributed.all_reduce(loss, group=parallel_state.get_context_parallel_group())
            loss /= self.spec.parallel.cp
        # Without clipping, only a chain of optimizers computes the norm. One on its own, as under FSDP, says 0.
        computed = self.configs.optimizer.clip_grad > 0 or hasattr(self.optimizer, "chained_optimizers")
        return loss, (zero + (norm if computed and norm is not None else UNKNOWN_NORM)).reshape(()).float()

    def observe(self, batch: Batch | Tensor) -> Observation:
        if self._products is None:
            self.step(batch, lr=0.0)
        readings, method = prove_step(self.spec, self.configs.model, self.models, self._products or 0)
        return readings, method | self.method

    @property
    def overflowed_steps(self) -> int:
        return self._schedule.overflows.steps

    @property
    def method(self) -> dict[str, Any]:
        """What is known without a further step."""
        method: dict[str, Any] = {"megatron_layers": self.configs.model.transformer_impl}
        if self._with_te:
            method["attention_kernel"] = last_attention_kernel()
        if self.spec.uses_lora:
            method["quantize_once"] = self.spec.quantizes_frozen_once and holds_quantized_weights(
                self.spec, self.models
            )
        if self.spec.model.experts and (grouped := fused_expert_kernel(self.models)):
            method["grouped_kernel"] = grouped
        if self.configs.model.init_model_with_meta_device:
            method["starting_weights"] = "megatron"
        if self.spec.model.full_attention_interval > 1:
            method["delta_rule_kernel"] = "fla" if has_fla() else "torch"
        if self.spec.model.mamba_layers:
            on_gpu = "cudnn" if self.spec.megatron.get("mamba_kernel_backend") == "cudnn" else "mamba_ssm"
            method["mamba_kernel"] = on_gpu if self.device.torch.type == "cuda" else "torch"
        return method | describe_cpu_kernels(self.spec)

    def _build_models(self, source: WeightSource) -> list[Any]:
        spec, config = self.spec, self.configs.model
        if self.configs.ddp.use_megatron_fsdp and self._with_te and spec.model.weights == "random":
            config.init_model_with_meta_device = True  # unsharded it may not fit, so Megatron draws each shard
        if config.init_model_with_meta_device:
            if not self.configs.ddp.use_megatron_fsdp:  # nothing else would give the weights memory
                raise InputError("megatron.init_model_with_meta_device needs parallel.fsdp=true.")
            if spec.model.weights != "random":
                raise InputError("megatron.init_model_with_meta_device cannot start from pretrained weights.")
            with torch.device("meta"):
                return build_chunks(spec, config)
        models, filler = build_chunks(spec, config), Filler(spec.model, config, source)
        for model in models:
            filler.fill(model.to(self.device.torch))
        return models

    def _clear_gradients(self) -> None:
        for chunk in self.chunks:
            chunk.zero_grad_buffer()
        self.optimizer.zero_grad()
        if self.configs.ddp.reuse_grad_buf_for_mxfp8_param_ag and self.configs.ddp.overlap_param_gather:
            for optimizer in self.optimizer.chained_optimizers:  # the weights are gathered through that very buffer
                optimizer._copy_main_params_to_param_buffer()

    @contextlib.contextmanager
    def _counting_first_step(self) -> Any:
        """A replayed CUDA graph makes no call that could be counted, so the count is taken before any capture."""
        counting: Any = contextlib.nullcontext(types.SimpleNamespace(products=self._products or 0))
        if self._products is None and self._with_te:
            from harness.backends.te.products import counting_products

            counting = counting_products()
        with counting as tally:
            yield
        if self._products is None and self.spec.uses_lora:
            check_adapters(self.models)
        if self._products is None and self.spec.fine_tunes and self._with_te:
            check_packs_were_fused(self.spec)
        self._products = tally.products


def _leave_default_stream() -> None:
    """For good, as Megatron's own loop does: the step's clock records on the current stream, and must follow."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    torch.cuda.set_stream(stream)


def _data_parallel(models: list[Any], configs: Configs) -> list[Any]:
    config, wrapper = configs.model, DistributedDataParallel
    if configs.ddp.use_megatron_fsdp:
        from megatron.core.distributed.fsdp.mcore_fsdp_adapter import FullyShardedDataParallel as wrapper  # type: ignore[assignment]
    one_bucket = configs.optimizer.overlap_param_gather_with_optimizer_step
    layouts = buffer_layouts(models, configs)
    stream = _stream_for_gradient_hooks(config)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        chunks = [
            wrapper(
                config,
                configs.ddp,
                Float16Module(config, model) if config.bf16 else model,
                disable_bucketing=bool(stage) or one_bucket,
                **layouts[stage],
            )
            for stage, model in enumerate(models)
        ]
    torch.cuda.current_stream().wait_stream(stream)
    return chunks


def _stream_for_gradient_hooks(config: Any) -> Any:
    """A hook runs on the stream that it was made on, so a graph can hold it only if that is the capture's stream."""
    if config.cuda_graph_impl == "none":
        return torch.cuda.current_stream()
    shared = getattr(full_cuda_graph, "get_shared_capture_stream", None)  # older releases have none
    return shared() if shared and config.cuda_graph_impl != "transformer_engine" else torch.cuda.Stream()


def _connect(configs: Configs, chunks: list[Any], optimizer: Any) -> None:
    """Tell the schedule how to hold back, start and finish communication."""

    def for_chunks(method: str) -> Any:
        methods = [getattr(chunk, method) for chunk in chunks]
        return methods if len(methods) > 1 else methods[0]

    config, ddp = configs.model, configs.ddp
    config.grad_scale_func, config.finalize_model_grads_func = optimizer.scale_loss, finalize_model_grads
    if ddp.overlap_grad_reduce:
        config.no_sync_func, config.grad_sync_func = for_chunks("no_sync"), for_chunks("start_grad_sync")
    if ddp.overlap_param_gather and ddp.align_param_gather:
        config.param_sync_func = for_chunks("start_param_sync")
