# @package _global_
defaults:
  - qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx
  - override /hardware: gb200

train: {micro_batch: 4}
