# @package _global_
defaults:
  - kimi_k2_pretrain_256gpu_gb300_bf16
  - override /precision: fp8mx

env: {NVTE_NORM_FWD_USE_CUDNN: 1, NVTE_NORM_BWD_USE_CUDNN: 1}
