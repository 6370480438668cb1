# @package _global_
# Megatron-Bridge also keeps attention, the latent projections and MTP in bf16, and Mamba's output projection in MXFP8.
# Here those are NVFP4 too.
defaults:
  - nemotron_3_super_pretrain_64gpu_gb300_bf16
  - override /precision: nvfp4

precision: {last_layers_bf16: 14}
megatron: {moe_router_padding_for_quantization: true, fp4_param_gather: false}
