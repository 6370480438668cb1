# @package _global_
defaults:
  - llama31_405b_pretrain_128gpu_b200_fp8mx
  - override /precision: fp8cs

megatron: {overlap_param_gather_with_optimizer_step: auto}
