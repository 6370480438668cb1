# @package _global_
defaults:
  - base/llama3_lora
  - override /model: llama31_70b
  - override /hardware: h100

parallel: {pp: 4, vp: 20}
train: {recompute: full}
megatron:
  recompute_method: block
  recompute_num_layers: 1
  tp_comm_overlap: false
  overlap_param_gather_with_optimizer_step: auto
