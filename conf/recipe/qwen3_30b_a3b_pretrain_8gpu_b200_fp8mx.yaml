# @package _global_
# As in Megatron-Bridge 0.4.2, which gave the published figure. Its later recipe overlaps the all-to-all.
defaults:
  - qwen3_30b_a3b_pretrain_8gpu_gb300_bf16
  - override /hardware: b200
  - override /precision: fp8mx

train: {micro_batch: 4}
megatron:
  cuda_graph_modules: [attn, moe_router, moe_preprocess]
