# @package _global_
defaults:
  - nemotron_3_super_pretrain_64gpu_gb300_nvfp4
  - override /hardware: b300

parallel: {ep: 8}
train: {recompute: selective}
megatron: {recompute_modules: [moe_act, layernorm]}
