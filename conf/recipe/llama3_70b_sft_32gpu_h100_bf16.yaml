# @package _global_
defaults:
  - base/llama3_sft
  - override /model: llama31_70b
  - override /hardware: h100

gpus: 32
parallel: {tp: 4, pp: 4, vp: 5}
megatron: {overlap_param_gather_with_optimizer_step: auto}
env: {CUDA_DEVICE_MAX_CONNECTIONS: 1, NCCL_P2P_NET_CHUNKSIZE: 2097152}
