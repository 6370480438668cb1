# @package _global_
defaults:
  - llama3_70b_pretrain_64gpu_gb300_fp8mx
  - override /hardware: gb200

parallel: {tp: 2}
