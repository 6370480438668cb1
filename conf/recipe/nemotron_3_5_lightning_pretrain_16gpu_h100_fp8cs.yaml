# @package _global_
defaults:
  - nemotron_3_nano_pretrain_16gpu_h100_fp8cs
  - override /model: nemotron_3_5_lightning

parallel: {ep: 8}
