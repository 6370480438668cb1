# Kimi K2. Shape from Megatron-LM @d98e8a64dd and Megatron-Bridge @067f987df.
defaults: [deepseek_v3, _self_]
name: kimi_k2
heads: 64
kv_heads: 64
vocab: 163840
max_positions: 131072
rope_theta: 50000
rope_scaling_factor: 32
dense_first_layers: 1
experts: 384
router_groups: 1
router_group_top_k: 1
router_scale: 2.827
aux_loss_coeff: 0.001
mtp_layers: 0
