# @package _global_
# What the DeepSeek-V3 and Kimi K2 recipes share.
defaults:
  - hybridep

train: {global_batch: 4096, recompute: selective}
megatron:
  moe_router_dtype: fp32
  moe_router_load_balancing_type: seq_aux_loss
  cuda_graph_impl: none
  recompute_modules: [mla_up_proj]
  tp_comm_overlap: false
