# @package _global_
defaults:
  - deepseek_v3_pretrain_256gpu_gb300_nvfp4
  - base/one_graph_moe
  - override /precision: fp8mx

train: {micro_batch: 1, recompute: none}
megatron: {fp8_output_proj: auto}
env: {NVTE_NORM_FWD_USE_CUDNN: 1, NVTE_NORM_BWD_USE_CUDNN: 1}
