# @package _global_
# Ours, with no published figure: the H100's layout, and the CUDA graphs of Megatron-Bridge's 70B recipes for a GB300.
defaults:
  - llama3_8b_peft_8gpu_h100_bf16
  - override /hardware: gb300

megatron: {cuda_graph_impl: transformer_engine, cuda_graph_modules: [mlp]}
