# @package _global_
defaults:
  - base/llama3_sft
  - override /model: llama31_8b
  - override /hardware: h100

gpus: 8
megatron: {tp_comm_overlap: false}
