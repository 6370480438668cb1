# A Nemotron small enough for a CPU smoke test, with each kind of layer. The pattern goes on for deeper pipelines.
# Its MTP block is off, as megatron-core 0.16 has none. The state's size makes the projection 5 x 128 rows.
defaults: [tiny_moe, _self_]
name: tiny_nemotron
family: nemotron_h
layers: 4
layer_pattern: "ME*-M-*EME*-M-*EME*-M-*EME*-M-*E"
mtp_pattern: "*E"
qk_norm: false
activation: squared_relu
position: none
ffn: 384
shared_expert_ffn: 128
shared_expert_gate: false
moe_latent: 128
router_score: sigmoid
router_expert_bias: true
router_scale: 2.5
mamba_heads: 16
mamba_head_dim: 16
mamba_state: 28
mamba_groups: 2
mamba_conv_kernel: 4
