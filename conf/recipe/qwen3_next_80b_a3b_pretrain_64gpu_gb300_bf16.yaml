# @package _global_
# Megatron-Bridge names and tunes HybridEP here but leaves the dispatcher at all-to-all. This runs HybridEP.
defaults:
  - base/hybridep
  - base/qwen3_next_router
  - override /model: qwen3_next_80b_a3b
  - override /hardware: gb300

gpus: 64
parallel: {pp: 2, vp: 4, ep: 32, split: "Et*4|(t*7|)*5t*8|tmL"}
train: {global_batch: 1024, micro_batch: 4}
megatron:
  moe_flex_dispatcher_num_sms: 16
  cuda_graph_modules: [attn, moe_router, moe_preprocess]
  overlap_param_gather_with_optimizer_step: auto
