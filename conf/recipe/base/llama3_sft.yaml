# @package _global_
defaults:
  - bridge
  - squad_packs

train: {lr: 5.0e-6}
env: {NVTE_NORM_FWD_USE_CUDNN: 1, NVTE_NORM_BWD_USE_CUDNN: 1}
