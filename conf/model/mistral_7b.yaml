# Mistral-7B v0.3. Shape from NeMo's MistralConfig7B, with that version's vocabulary and RoPE base, and no window.
name: mistral_7b
family: mistral
layers: 32
hidden: 4096
heads: 32
kv_heads: 8
head_dim: 128
vocab: 32768
ffn: 14336
rope_theta: 1000000
max_positions: 32768
