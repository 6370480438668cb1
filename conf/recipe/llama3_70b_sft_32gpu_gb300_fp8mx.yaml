# @package _global_
defaults:
  - llama3_70b_sft_32gpu_gb300_bf16
  - override /precision: fp8mx

megatron: {overlap_param_gather_with_optimizer_step: false}
