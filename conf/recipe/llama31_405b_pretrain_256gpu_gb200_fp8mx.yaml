# @package _global_
defaults:
  - llama31_405b_pretrain_256gpu_gb300_nvfp4
  - override /hardware: gb200
  - override /precision: fp8mx

parallel: {pp: 16, vp: 8}
