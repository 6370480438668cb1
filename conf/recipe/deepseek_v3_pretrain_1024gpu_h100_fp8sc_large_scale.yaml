# @package _global_
defaults:
  - deepseek_v3_pretrain_1024gpu_h100_fp8sc

train: {global_batch: 1024}
