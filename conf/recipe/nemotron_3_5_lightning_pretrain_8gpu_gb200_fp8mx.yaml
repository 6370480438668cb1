# @package _global_
defaults:
  - nemotron_3_5_lightning_pretrain_8gpu_gb300_fp8mx
  - override /hardware: gb200

train: {micro_batch: 2}
