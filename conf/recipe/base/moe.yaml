# @package _global_
defaults:
  - bridge

train: {seq_len: 4096, micro_batch: 1, routing: balanced}
megatron:
  moe_token_dispatcher_type: alltoall
  moe_router_fusion: true
  moe_router_dtype: none
  moe_router_load_balancing_type: aux_loss
