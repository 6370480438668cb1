# @package _global_
defaults:
  - llama3_70b_pretrain_64gpu_gb300_fp8cs
  - override /hardware: gb200

megatron: {cpu_offloading_num_layers: 40}
