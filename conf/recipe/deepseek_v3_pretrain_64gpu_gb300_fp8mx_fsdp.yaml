# @package _global_
defaults:
  - deepseek_v3_pretrain_64gpu_gb300_bf16_fsdp
  - override /precision: fp8mx

megatron: {fp8_output_proj: auto, moe_router_dtype: none}
env: {NVTE_NORM_FWD_USE_CUDNN: 1, NVTE_NORM_BWD_USE_CUDNN: 1}
