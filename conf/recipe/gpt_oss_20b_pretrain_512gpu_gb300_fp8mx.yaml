# @package _global_
defaults:
  - base/gpt_oss_20b
  - override /precision: fp8mx

gpus: 512
parallel: {tp: 2, cp: 4, ep: 8}
train: {global_batch: 64, lr: 5.2e-4, lr_warmup_steps: 32}
megatron:
  cuda_graph_impl: full_iteration
  use_transformer_engine_op_fuser: true
  moe_mlp_glu_interleave_size: 32
  moe_expert_rank_capacity_factor: 7
env: {NVTE_CUTEDSL_FUSED_GROUPED_MLP: 1}
