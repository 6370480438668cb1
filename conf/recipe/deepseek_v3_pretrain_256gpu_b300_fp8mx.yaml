# @package _global_
# The layout of the row published for 26.06. Megatron-Bridge's later recipe, with vp=2, has no published figure.
defaults:
  - base/deepseek_v3
  - override /hardware: b300
  - override /precision: fp8mx

gpus: 256
parallel: {pp: 8, ep: 8, split: "Et*8|(t*8|)*6t*5mL"}
train: {micro_batch: 2}
