# Qwen2.5-7B. Shape from Megatron-LM @d98e8a64dd.
name: qwen25_7b
family: qwen2
layers: 28
hidden: 3584
heads: 28
kv_heads: 4
head_dim: 128
vocab: 152064
ffn: 18944
norm_eps: 1.0e-06
qkv_bias: true
rope_theta: 1000000
max_positions: 32768
