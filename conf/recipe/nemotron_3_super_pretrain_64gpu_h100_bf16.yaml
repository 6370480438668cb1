# @package _global_
# It drops the tokens that are past an expert's capacity.
defaults:
  - nemotron_3_super_pretrain_64gpu_gb300_bf16
  - override /hardware: h100

parallel: {pp: 2, ep: 32}
train: {seq_len: 4096, global_batch: 1280, recompute: selective}
megatron:
  cuda_graph_impl: none
  recompute_modules: [layernorm, moe_act, moe, core_attn]
  moe_expert_capacity_factor: 1.1
  moe_pad_expert_input_to_capacity: true
  overlap_grad_reduce: false
  overlap_param_gather: false
  main_params_dtype: float16
  main_grads_dtype: bfloat16
  exp_avg_dtype: bfloat16
  exp_avg_sq_dtype: bfloat16
env: {NUM_OF_TOKENS_PER_CHUNK_COMBINE_API: 64}
