# @package _global_
defaults:
  - nemotronh_56b_pretrain_64gpu_gb300_fp8cs
  - override /hardware: h100

parallel: {tp: 8}
megatron: {cuda_graph_modules: [mamba]}
env: {CUDA_DEVICE_MAX_CONNECTIONS: 1}
