# @package _global_
# The layout and batch of the row published for 25.11. Megatron-Bridge's later pp=16 has no published figure.
defaults:
  - llama31_405b_pretrain_128gpu_gb300_nvfp4
  - override /hardware: b200
  - override /precision: fp8mx

parallel: {vp: 8, cp: 2}
train: {global_batch: 64}
