# @package _global_
defaults:
  - base/nemotron_3_nano
  - override /hardware: h100

gpus: 16
train: {global_batch: 1024, recompute: selective}
megatron: {cuda_graph_modules: [attn, mamba], recompute_modules: [moe, layernorm]}
