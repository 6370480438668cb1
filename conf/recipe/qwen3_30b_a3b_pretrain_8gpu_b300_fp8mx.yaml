# @package _global_
defaults:
  - qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx
  - override /hardware: b300

env: {NCCL_IGNORE_CPU_AFFINITY: 1}
