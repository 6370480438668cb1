# @package _global_
defaults:
  - nemotron_3_nano_pretrain_8gpu_gb300_nvfp4
  - override /model: nemotron_3_5_lightning
