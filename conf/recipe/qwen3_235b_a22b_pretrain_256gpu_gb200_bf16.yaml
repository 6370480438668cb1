# @package _global_
# The layout of the row published for 25.11. Megatron-Bridge's later one, with ep=8, has no published figure.
defaults:
  - qwen3_235b_a22b_pretrain_256gpu_gb300_bf16
  - override /hardware: gb200

parallel: {pp: 8, vp: 3}
train: {micro_batch: 1}
