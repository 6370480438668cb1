# @package _global_
defaults:
  - kimi_k2_pretrain_256gpu_gb300_bf16
  - override /precision: fp8cs
