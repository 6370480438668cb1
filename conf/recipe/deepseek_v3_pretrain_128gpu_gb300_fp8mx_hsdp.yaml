# @package _global_
defaults:
  - deepseek_v3_pretrain_64gpu_gb300_fp8mx_fsdp

gpus: 128
parallel: {ep: 32}
train: {micro_batch: 1}
megatron:
  num_distributed_optimizer_instances: 4
  outer_dp_sharding_strategy: optim
  cuda_graph_impl: full_iteration
  fine_grained_offloading_max_inflight_offloads: 1
  use_transformer_engine_op_fuser: true
  moe_mlp_glu_interleave_size: 32
  moe_expert_rank_capacity_factor: 1.5
  moe_paged_stash: true
  moe_paged_stash_buffer_size_factor_cuda: 1.2
  moe_paged_stash_buffer_size_factor_cpu: 1.0
env:
  NVTE_CUTEDSL_FUSED_GROUPED_MLP: 1
  PYTORCH_CUDA_ALLOC_CONF: "expandable_segments:True,graph_capture_record_stream_reuse:True"
