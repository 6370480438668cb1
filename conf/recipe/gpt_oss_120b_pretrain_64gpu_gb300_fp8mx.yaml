# @package _global_
defaults:
  - base/gpt_oss_120b
  - base/one_graph_moe
  - override /hardware: gb300
  - override /precision: fp8mx

parallel: {ep: 16}
megatron:
  moe_token_dispatcher_type: flex
  moe_flex_dispatcher_backend: hybridep
  moe_flex_dispatcher_num_sms: 32
  cuda_graph_warmup_steps: 2
  fp8_output_proj: auto
env: {NUM_OF_TOKENS_PER_CHUNK_COMBINE_API: 128}
