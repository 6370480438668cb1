# @package _global_
defaults:
  - base/gpt_oss_20b
  - override /precision: nvfp4

gpus: 8
parallel: {cp: 2, ep: 4}
precision: {last_layers_bf16: 4}
train: {global_batch: 4, lr: 6.0e-4, lr_warmup_steps: 64}
