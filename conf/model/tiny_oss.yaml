# A GPT-OSS small enough for a CPU smoke test. Its window is shorter than any sequence of one.
defaults: [tiny_moe, _self_]
name: tiny_oss
family: gpt_oss
qk_norm: false
activation: clamped_quick_geglu
bias: true
sliding_window: 8
attention_sinks: true
rope_scaling: yarn
rope_scaling_factor: 4
rope_original_positions: 32
yarn_truncate: false
