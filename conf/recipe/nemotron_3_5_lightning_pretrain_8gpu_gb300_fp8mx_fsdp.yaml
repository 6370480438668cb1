# @package _global_
defaults:
  - nemotron_3_5_lightning_pretrain_8gpu_gb300_bf16
  - override /precision: fp8mx

parallel: {fsdp: true}
train: {global_batch: 384, micro_batch: 3}
megatron: {cuda_graph_impl: none}
