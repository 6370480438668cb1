# @package _global_
defaults:
  - llama3_70b_sft_32gpu_h100_bf16
  - override /precision: fp8cs

megatron: {cuda_graph_impl: transformer_engine, cuda_graph_modules: [mlp]}
