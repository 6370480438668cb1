# @package _global_
defaults:
  - llama3_8b_sft_8gpu_h100_bf16
  - override /precision: fp8cs
