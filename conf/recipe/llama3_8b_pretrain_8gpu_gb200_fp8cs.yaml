# @package _global_
defaults:
  - llama3_8b_pretrain_8gpu_gb300_fp8cs
  - override /hardware: gb200

train: {micro_batch: 2}
