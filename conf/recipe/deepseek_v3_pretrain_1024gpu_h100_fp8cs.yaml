# @package _global_
defaults:
  - deepseek_v3_pretrain_1024gpu_h100_bf16
  - override /precision: fp8cs
