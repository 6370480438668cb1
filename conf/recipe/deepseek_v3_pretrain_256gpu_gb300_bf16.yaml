# @package _global_
defaults:
  - base/deepseek_v3
  - override /hardware: gb300

gpus: 256
parallel: {pp: 4, vp: 4, ep: 64}
megatron:
  recompute_modules: [moe_act]
  cuda_graph_impl: transformer_engine
  cuda_graph_modules: [attn, moe_router, moe_preprocess]
  overlap_param_gather_with_optimizer_step: auto
