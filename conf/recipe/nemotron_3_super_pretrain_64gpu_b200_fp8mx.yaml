# @package _global_
defaults:
  - nemotron_3_super_pretrain_64gpu_b300_fp8mx
  - override /hardware: b200

parallel: {ep: 64}
train: {recompute: selective}
megatron: {recompute_modules: [moe_act, layernorm], cuda_graph_impl: none}
