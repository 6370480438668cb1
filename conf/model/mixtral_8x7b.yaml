# Mixtral-8x7B. Shape from Megatron-LM @d98e8a64dd.
name: mixtral_8x7b
family: mixtral
layers: 32
hidden: 4096
heads: 32
kv_heads: 8
head_dim: 128
vocab: 32000
rope_theta: 1000000
max_positions: 32768
experts: 8
top_k: 2
expert_ffn: 14336
norm_topk_prob: true
aux_loss_coeff: 0.01
