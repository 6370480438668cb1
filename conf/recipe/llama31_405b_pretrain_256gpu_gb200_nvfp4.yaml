# @package _global_
defaults:
  - llama31_405b_pretrain_256gpu_gb200_fp8mx
  - override /precision: nvfp4

megatron: {overlap_param_gather: false}
