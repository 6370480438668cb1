# Phi-4. Shape from microsoft/phi-4's config.json.
name: phi4_14b
family: phi3
layers: 40
hidden: 5120
heads: 40
kv_heads: 10
head_dim: 128
vocab: 100352
ffn: 17920
rope_theta: 250000
max_positions: 16384
