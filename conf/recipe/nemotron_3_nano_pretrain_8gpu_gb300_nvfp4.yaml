# @package _global_
defaults:
  - nemotron_3_nano_pretrain_8gpu_gb300_bf16
  - override /precision: nvfp4
