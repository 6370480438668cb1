# @package _global_
defaults:
  - nemotron_3_nano_pretrain_8gpu_gb300_bf16
  - base/nemotron_3_fused_mxfp8
  - override /precision: fp8mx
