# @package _global_
defaults:
  - nemotron_3_nano_pretrain_16gpu_h100_bf16
  - override /precision: fp8cs

parallel: {ep: 16}
megatron: {recompute_modules: [layernorm]}
