# @package _global_
defaults:
  - nemotron_3
  - override /model: nemotron_3_nano

gpus: 8
parallel: {ep: 8}
train: {lr: 1.6e-3}
megatron: {moe_flex_dispatcher_num_sms: 16}
env: {NVTE_NORM_FWD_USE_CUDNN: 1, NVTE_NORM_BWD_USE_CUDNN: 1}
