# @package _global_
# What the performance recipes of NVIDIA-NeMo/Megatron-Bridge @067f987df share. The figures in the files built on this
# one come from there too, unless a file says otherwise.
defaults:
  - override /backend: megatron
  - override /precision: bf16

train: {steps: 50, warmup: 35, lr: 3.0e-4, lr_warmup_steps: 10}
megatron:
  grad_reduce_in_fp32: false
  bucket_size: 134217728
  average_in_collective: auto
  cross_entropy_loss_fusion: true
  cross_entropy_fusion_impl: te
  fp8_param_gather: auto
  fp4_param_gather: auto
  use_precision_aware_optimizer: auto
  tp_comm_overlap: auto
env:
  CUDA_DEVICE_MAX_CONNECTIONS: 32
  NCCL_NVLS_ENABLE: 0
  TORCH_NCCL_HIGH_PRIORITY: 1
  NVTE_FWD_LAYERNORM_SM_MARGIN: 20
  NVTE_BWD_LAYERNORM_SM_MARGIN: 20
