# @package _global_
defaults:
  - moe
  - override /model: gpt_oss_120b

gpus: 64
parallel: {ep: 8}
train: {global_batch: 1280, micro_batch: 4}
megatron: {moe_router_load_balancing_type: none, calculate_per_token_loss: true}
