# @package _global_
# One CUDA graph for a MoE's whole step. A recipe with this differs from its bf16 sibling in far more than precision.

megatron:
  cuda_graph_impl: full_iteration
  fp8_dot_product_attention: auto
  overlap_moe_expert_parallel_comm: auto
  delay_wgrad_compute: auto
  high_priority_a2a_comm_stream: true
  moe_hybridep_num_sms_preprocessing: 32
  use_transformer_engine_op_fuser: true
  moe_mlp_glu_interleave_size: 32
  moe_expert_rank_capacity_factor: 1.5
  moe_paged_stash: true
  moe_paged_stash_buffer_size_factor_cuda: 1.2
  moe_paged_stash_buffer_size_factor_cpu: 1.0
env: {NVTE_CUTEDSL_FUSED_GROUPED_MLP: 1, CUDNNFE_CLUSTER_OVERLAP_MARGIN: 8}
