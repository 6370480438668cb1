# @package _global_
# Ours, as the recipe that it builds on is.
defaults:
  - llama3_8b_peft_8gpu_gb300_bf16
  - override /precision: fp8cs
