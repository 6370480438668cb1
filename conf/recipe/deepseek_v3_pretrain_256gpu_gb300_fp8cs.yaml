# @package _global_
defaults:
  - deepseek_v3_pretrain_256gpu_gb300_nvfp4
  - override /precision: fp8cs

megatron: {overlap_param_gather_with_optimizer_step: auto}
