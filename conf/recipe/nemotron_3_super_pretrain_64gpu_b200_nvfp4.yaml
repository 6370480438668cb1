# @package _global_
defaults:
  - nemotron_3_super_pretrain_64gpu_gb300_nvfp4
  - override /hardware: b200

parallel: {tp: 2}
