# @package _global_
defaults:
  - kimi_k2_pretrain_1024gpu_h100_bf16
  - override /precision: fp8cs
