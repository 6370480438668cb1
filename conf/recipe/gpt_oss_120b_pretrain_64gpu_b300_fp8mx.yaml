# @package _global_
defaults:
  - gpt_oss_120b_pretrain_64gpu_b300_bf16
  - override /precision: fp8mx
