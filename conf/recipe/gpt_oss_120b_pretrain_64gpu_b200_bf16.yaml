# @package _global_
defaults:
  - base/gpt_oss_120b
  - override /hardware: b200

train: {recompute: selective}
megatron: {recompute_modules: [layernorm, moe_act]}
