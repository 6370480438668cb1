# @package _global_
defaults:
  - qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx
  - override /hardware: gb200

parallel: {pp: 8, vp: 3}
train: {micro_batch: 1}
