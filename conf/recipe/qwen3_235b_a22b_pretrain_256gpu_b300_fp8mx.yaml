# @package _global_
# As in Megatron-Bridge 0.4.2, which gave the published figure. Its later recipe has vp=3 and one CUDA graph.
defaults:
  - qwen3_235b_a22b_pretrain_256gpu_gb300_bf16
  - override /hardware: b300
  - override /precision: fp8mx

parallel: {pp: 8, ep: 8}
megatron: {cuda_graph_impl: none}
env: {NCCL_IGNORE_CPU_AFFINITY: 1}
