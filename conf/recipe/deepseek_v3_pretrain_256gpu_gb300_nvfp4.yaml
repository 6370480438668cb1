# @package _global_
defaults:
  - base/deepseek_v3
  - override /hardware: gb300
  - override /precision: nvfp4

gpus: 256
parallel: {pp: 2, vp: 8, ep: 32}
train: {micro_batch: 2}
