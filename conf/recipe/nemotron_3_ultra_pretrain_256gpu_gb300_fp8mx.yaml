# @package _global_
# Weights and gradients are sharded within each NVLink domain, and the optimizer over all four.
defaults:
  - base/nemotron_3
  - override /model: nemotron_3_ultra
  - override /hardware: gb300
  - override /precision: fp8mx

gpus: 256
parallel: {ep: 64, fsdp: true}
train: {global_batch: 256, lr: 8.0e-4, recompute: selective}
megatron:
  calculate_per_token_loss: true
  cuda_graph_impl: none
  cross_entropy_fusion_impl: native
  gradient_accumulation_fusion: false
  moe_router_fusion: true
  moe_router_padding_for_quantization: true
  use_transformer_engine_op_fuser: true
  recompute_modules: [moe_act]
  fine_grained_activation_offloading: true
  offload_modules: [fused_group_mlp]
  min_offloaded_tensor_size: 500000000
  num_distributed_optimizer_instances: 4
  outer_dp_sharding_strategy: optim
  megatron_fsdp_main_grads_dtype: bfloat16
  megatron_fsdp_grad_comm_dtype: bfloat16
env: {NVTE_CPU_OFFLOAD_V1: 1, NVTE_CUTEDSL_FUSED_GROUPED_MLP: 1}
