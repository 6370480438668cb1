# @package _global_
defaults:
  - base/llama3_sft
  - override /model: llama31_70b
  - override /hardware: gb300

gpus: 32
parallel: {pp: 2, vp: 20}
megatron:
  cuda_graph_impl: transformer_engine
  cuda_graph_modules: [mlp]
  tp_comm_overlap: false
  overlap_param_gather_with_optimizer_step: auto
env: {NCCL_P2P_NET_CHUNKSIZE: 2097152}
