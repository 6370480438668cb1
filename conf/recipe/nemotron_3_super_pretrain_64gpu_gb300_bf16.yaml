# @package _global_
defaults:
  - base/nemotron_3
  - override /model: nemotron_3_super
  - override /hardware: gb300

gpus: 64
parallel: {ep: 64}
train: {lr: 4.5e-4}
megatron: {calculate_per_token_loss: true}
