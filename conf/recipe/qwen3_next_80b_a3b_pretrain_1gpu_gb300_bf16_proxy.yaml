# @package _global_
# A few full-width layers, which one GPU can hold.
defaults:
  - base/moe
  - base/qwen3_next_router
  - override /model: qwen3_next_80b_a3b
  - override /hardware: gb300

gpus: 1
model: {layers: 4}
train: {global_batch: 8, micro_batch: 2}
