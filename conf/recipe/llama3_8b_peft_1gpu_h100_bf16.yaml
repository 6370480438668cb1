# @package _global_
# Ours: the adapters, packs and global batch of NVIDIA's LoRA benchmark, on one GPU and backend=torch.
defaults:
  - base/squad_packs
  - override /model: llama31_8b
  - override /precision: bf16
  - override /hardware: h100

gpus: 1
finetune: {method: lora}
