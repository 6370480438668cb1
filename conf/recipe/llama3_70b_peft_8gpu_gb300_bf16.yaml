# @package _global_
defaults:
  - base/llama3_lora
  - override /model: llama31_70b
  - override /hardware: gb300

megatron: {cuda_graph_impl: transformer_engine, cuda_graph_modules: [mlp], tp_comm_overlap: false}
