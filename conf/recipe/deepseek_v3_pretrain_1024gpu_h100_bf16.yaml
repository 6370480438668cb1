# @package _global_
defaults:
  - base/deepseek_v3
  - override /hardware: h100

gpus: 1024
parallel: {tp: 2, pp: 8, vp: 4, ep: 64, split: "Et|(tt|)*30mL"}
train: {global_batch: 16384}
megatron:
  recompute_modules: [mla_up_proj, mlp]
  overlap_grad_reduce: false
  overlap_param_gather_with_optimizer_step: auto
env: {CUDA_DEVICE_MAX_CONNECTIONS: 1}
