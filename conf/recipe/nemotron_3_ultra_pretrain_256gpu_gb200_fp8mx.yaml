# @package _global_
defaults:
  - nemotron_3_ultra_pretrain_256gpu_gb300_fp8mx
  - override /hardware: gb200

parallel: {tp: 2}
megatron: {min_offloaded_tensor_size: 350000000, fine_grained_offloading_max_inflight_offloads: 1}
