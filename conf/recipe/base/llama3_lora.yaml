# @package _global_
# The benchmark's adapters are the harness's defaults: rank 16 and alpha 32, on the fused QKV.
defaults:
  - bridge
  - squad_packs

gpus: 8
finetune: {method: lora}
train: {lr: 1.0e-4}
