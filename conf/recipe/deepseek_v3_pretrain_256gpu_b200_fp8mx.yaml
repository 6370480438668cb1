# @package _global_
defaults:
  - base/deepseek_v3
  - override /hardware: b200
  - override /precision: fp8mx

gpus: 256
parallel: {pp: 8, vp: 2, ep: 32}
megatron:
  recompute_modules: [mla_up_proj, mlp]
  moe_flex_dispatcher_backend: deepep
  moe_flex_dispatcher_num_sms: null
  overlap_moe_expert_parallel_comm: auto
  delay_wgrad_compute: auto
  cuda_graph_impl: transformer_engine
  cuda_graph_modules: [attn, moe_router, moe_preprocess]
