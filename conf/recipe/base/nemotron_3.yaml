# @package _global_
defaults:
  - hybridep

train: {seq_len: 8192, global_batch: 512}
megatron:
  moe_router_fusion: false
  moe_router_dtype: fp32
  moe_router_load_balancing_type: seq_aux_loss
  cuda_graph_modules: [attn, mamba, moe_router, moe_preprocess]
