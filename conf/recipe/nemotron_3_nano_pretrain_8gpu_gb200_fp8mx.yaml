# @package _global_
defaults:
  - nemotron_3_nano_pretrain_8gpu_gb300_fp8mx
  - override /hardware: gb200

train: {micro_batch: 2}
megatron: {moe_flex_dispatcher_num_sms: 32}
