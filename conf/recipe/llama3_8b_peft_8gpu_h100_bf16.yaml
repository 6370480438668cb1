# @package _global_
# Ours, as Megatron-Bridge has no such recipe: the layout and batch of NVIDIA/dgxc-benchmarking v25.02's Llama 3 8B LoRA
# runs, with the adapters and settings of Bridge's 70B recipes.
defaults:
  - base/llama3_lora
  - override /model: llama31_8b
  - override /hardware: h100
