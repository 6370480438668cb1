# @package _global_
defaults:
  - gpt_oss_20b_pretrain_8gpu_gb300_nvfp4

gpus: 72
train: {global_batch: 36}
