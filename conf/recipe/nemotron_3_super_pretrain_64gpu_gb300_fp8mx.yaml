# @package _global_
defaults:
  - nemotron_3_super_pretrain_64gpu_gb300_bf16
  - base/nemotron_3_fused_mxfp8
  - override /precision: fp8mx

megatron: {moe_router_padding_for_quantization: true}
