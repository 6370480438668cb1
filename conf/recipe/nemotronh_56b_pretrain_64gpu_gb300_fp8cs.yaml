# @package _global_
# Megatron-Bridge takes a vocabulary of 32,000 from its null tokenizer. This keeps the model's own.
defaults:
  - base/bridge
  - override /model: nemotronh_56b
  - override /hardware: gb300
  - override /precision: fp8cs

gpus: 64
parallel: {tp: 2}
train: {seq_len: 8192, global_batch: 192, micro_batch: 1}
megatron: {cuda_graph_impl: transformer_engine, cuda_graph_modules: [mamba, attn]}
