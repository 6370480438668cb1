# @package _global_
defaults:
  - base/llama3_lora
  - override /model: llama31_70b
  - override /hardware: h100
  - override /precision: fp8cs

parallel: {tp: 2, pp: 4, vp: 20}
env: {CUDA_DEVICE_MAX_CONNECTIONS: 1}
