# @package _global_
# MLPerf's GPT-OSS-20B, which has Llama 3's vocabulary and plain RoPE, and so is flagged as a proxy.
defaults:
  - hybridep
  - override /model: gpt_oss_20b
  - override /hardware: gb300

model: {vocab: 128256, rope_scaling: llama3, rope_scaling_factor: 1, rope_original_positions: 8192}
train: {seq_len: 8192, routing: learned}
megatron:
  moe_router_load_balancing_type: none
  moe_router_fusion: false
  moe_permute_fusion: false
  moe_router_padding_for_quantization: true
  moe_flex_dispatcher_num_sms: 128
  cuda_graph_modules: [attn, moe_router, moe_preprocess]
  cuda_graph_warmup_steps: 2
  apply_rope_fusion: false
  fused_single_qkv_rope: true
  tp_only_amax_red: true
  tp_comm_overlap: false
  fp8_param_gather: false
  fp4_param_gather: false
  bucket_size: 768000000
  nccl_ub: true
  adam_eps: 1.0e-5
env: {NCCL_NVLS_ENABLE: 1, NCCL_CTA_POLICY: 1, NVTE_NORM_FWD_USE_CUDNN: 1, NVTE_NORM_BWD_USE_CUDNN: 1}
