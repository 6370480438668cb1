# @package _global_
defaults:
  - nemotron_3_super_pretrain_64gpu_gb300_bf16
  - override /hardware: b300
  - override /precision: fp8mx

parallel: {ep: 8}
megatron: {moe_router_padding_for_quantization: true}
