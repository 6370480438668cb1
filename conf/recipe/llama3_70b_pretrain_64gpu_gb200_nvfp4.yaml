# @package _global_
defaults:
  - llama3_70b_pretrain_64gpu_gb200_fp8mx
  - override /precision: nvfp4

megatron: {cuda_graph_impl: transformer_engine}
