# @package _global_
defaults:
  - base/moe
  - base/qwen3_next_router
  - override /model: qwen3_next_80b_a3b
  - override /hardware: h100

gpus: 128
parallel: {ep: 128}
train: {global_batch: 1024}
