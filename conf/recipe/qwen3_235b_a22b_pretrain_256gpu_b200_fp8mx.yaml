# @package _global_
# As in Megatron-Bridge 0.4.2, which gave the published figure. Its later recipe has vp=3 and one CUDA graph.
defaults:
  - base/moe
  - override /model: qwen3_235b_a22b
  - override /hardware: b200
  - override /precision: fp8mx

gpus: 256
parallel: {pp: 8, ep: 8, split: ends}
train: {global_batch: 8192}
env: {NVTE_FWD_LAYERNORM_SM_MARGIN: 16, NVTE_BWD_LAYERNORM_SM_MARGIN: 16}
