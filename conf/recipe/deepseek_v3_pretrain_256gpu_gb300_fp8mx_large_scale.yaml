# @package _global_
defaults:
  - deepseek_v3_pretrain_256gpu_gb300_fp8mx

parallel: {pp: 4, vp: 4, ep: 64}
train: {global_batch: 256}
