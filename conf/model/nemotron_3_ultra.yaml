# Nemotron-3-Ultra-550B-A55B. Shape from Megatron-LM @d98e8a64dd, which leaves the state and groups at its defaults.
defaults: [nemotron_3_super, _self_]
name: nemotron_3_ultra
layers: 108
layer_pattern: "MEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"
hidden: 8192
heads: 64
expert_ffn: 5120
shared_expert_ffn: 10240
moe_latent: 2048
mamba_heads: 256
