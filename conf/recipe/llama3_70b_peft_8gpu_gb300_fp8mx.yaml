# @package _global_
defaults:
  - llama3_70b_peft_8gpu_gb300_bf16
  - override /precision: fp8mx

parallel: {pp: 2, vp: 20}
