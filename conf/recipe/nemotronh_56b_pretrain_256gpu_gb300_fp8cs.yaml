# @package _global_
defaults:
  - nemotronh_56b_pretrain_64gpu_gb300_fp8cs

gpus: 256
train: {global_batch: 768}
