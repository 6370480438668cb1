# @package _global_
defaults:
  - base/deepseek_v3
  - override /hardware: gb300

gpus: 64
parallel: {fsdp: true, ep: 64, split: even}
train: {global_batch: 256, micro_batch: 2}
megatron:
  recompute_modules: [layernorm, mla_up_proj, moe_act]
  fine_grained_activation_offloading: true
  offload_modules: [core_attn, attn_proj]
env: {NVTE_CPU_OFFLOAD_V1: 1, PYTORCH_CUDA_ALLOC_CONF: "expandable_segments:True", NCCL_GRAPH_REGISTER: 0}
