# @package _global_
defaults:
  - nemotron_3_nano_pretrain_16gpu_h100_bf16
  - override /model: nemotron_3_5_lightning

train: {global_batch: 512}
megatron:
  moe_flex_dispatcher_num_sms: 32
  moe_router_fusion: true
  moe_permute_fusion_into_hybridep: true
  recompute_modules: [moe_act, layernorm]
  fine_grained_activation_offloading: true
  offload_modules: [expert_fc1]
  delay_offload_until_cuda_graph: true
  exp_avg_dtype: bfloat16
  exp_avg_sq_dtype: bfloat16
env:
  NUM_OF_TOKENS_PER_CHUNK_COMBINE_API: 64
  NVTE_CPU_OFFLOAD_V1: 1
  NVTE_FWD_LAYERNORM_SM_MARGIN: 10
  NVTE_BWD_LAYERNORM_SM_MARGIN: 10
