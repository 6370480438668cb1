# @package _global_
defaults:
  - llama31_405b_pretrain_256gpu_gb300_fp8cs
  - override /hardware: gb200

parallel: {pp: 16}
