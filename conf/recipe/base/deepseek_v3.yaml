# @package _global_
defaults:
  - latent_moe
  - override /model: deepseek_v3

parallel: {split: "Et*4|(t*4|)*14tmL"}
megatron:
  use_precision_aware_optimizer: true
  main_grads_dtype: bfloat16
  exp_avg_dtype: bfloat16
  exp_avg_sq_dtype: bfloat16
env: {NVTE_ALLOW_NONDETERMINISTIC_ALGO: 0}
