# @package _global_
defaults:
  - base/gpt_oss_120b
  - override /hardware: gb300

parallel: {ep: 64}
megatron: {cuda_graph_impl: transformer_engine, cuda_graph_modules: [attn, moe_router, moe_preprocess]}
