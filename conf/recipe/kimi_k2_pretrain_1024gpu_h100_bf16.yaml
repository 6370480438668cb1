# @package _global_
defaults:
  - base/kimi_k2
  - override /hardware: h100

gpus: 1024
parallel: {tp: 8, pp: 16, vp: 2, ep: 64, split: "Et|(tt|)*30L"}
train: {global_batch: 8192}
megatron:
  moe_token_dispatcher_type: alltoall
  recompute_modules: [mla_up_proj, mlp]
  overlap_grad_reduce: false
env: {CUDA_DEVICE_MAX_CONNECTIONS: 1}
