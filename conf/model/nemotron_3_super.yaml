# Nemotron-3-Super-120B-A12B. Shape from Megatron-LM @d98e8a64dd.
defaults: [nemotron_3_5_lightning, _self_]
name: nemotron_3_super
layers: 88
layer_pattern: "MEMEMEM*EMEMEMEM*EMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEM*EMEMEMEME"
hidden: 4096
experts: 512
top_k: 22
expert_ffn: 2688
shared_expert_ffn: 5376
moe_latent: 1024
router_scale: 5.0
mamba_heads: 128
