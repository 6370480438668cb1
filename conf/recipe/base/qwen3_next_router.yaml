# @package _global_
megatron: {moe_router_dtype: fp32, moe_router_load_balancing_type: global_aux_loss}
