# @package _global_
defaults:
  - latent_moe
  - override /model: kimi_k2

megatron: {optimizer: dist_muon, overlap_param_gather: false}
