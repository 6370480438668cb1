# @package _global_
defaults:
  - gpt_oss_120b_pretrain_64gpu_b200_bf16
  - override /hardware: h100

parallel: {pp: 4}
train: {micro_batch: 1}
