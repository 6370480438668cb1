# @package _global_
defaults:
  - gpt_oss_120b_pretrain_64gpu_gb300_bf16
  - override /hardware: b300

parallel: {ep: 8}
megatron: {moe_token_dispatcher_type: flex, moe_flex_dispatcher_backend: hybridep, moe_flex_dispatcher_num_sms: 32}
env: {NUM_OF_TOKENS_PER_CHUNK_COMBINE_API: 128, NCCL_IGNORE_CPU_AFFINITY: 1}
