"""Prepares Megatron's gradient buffers for its layer-wise optimizer, which gives each matrix to one rank.

Muon orthogonalizes a matrix's update as a whole, so its state cannot be cut at any byte as Adam's is.
"""

from typing import Any

from megatron.core import parallel_state

from harness.backends.megatron.configs import Configs


def buffer_layouts(models: list[Any], configs: Configs) -> list[dict[str, Any]]:
    """Each chunk's further arguments to DistributedDataParallel. Releases before 0.21 need none."""
    optimizer, ddp = configs.optimizer, configs.ddp
    if not hasattr(optimizer, "layer_wise_param_layout") or not optimizer.use_layer_wise_distributed_optimizer:
        return [{} for _ in models]
    from megatron.core.optimizer import layer_wise_optimizer

    lay_out = vars(layer_wise_optimizer)["configure_ddp_for_layer_wise_optimizer"](
        models,
        ddp,
        use_layer_wise_distributed_optimizer=True,
        layer_wise_param_layout=optimizer.layer_wise_param_layout,
    )
    ranks = parallel_state.get_data_parallel_world_size(with_context_parallel=True)
    expert_ranks = parallel_state.get_expert_data_parallel_world_size()
    trained = ([weight for weight in model.parameters() if weight.requires_grad] for model in models)
    return [{"full_param_layout": lay_out(each, ddp.bucket_size, ranks, ddp, expert_ranks)} for each in trained]
