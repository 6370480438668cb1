# @package _global_
defaults:
  - llama3_8b_pretrain_8gpu_gb200_fp8cs
  - override /hardware: b200
