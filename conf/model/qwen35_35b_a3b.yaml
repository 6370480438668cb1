# The text model of Qwen3.5-35B-A3B. Shape from transformers 5.27's Qwen3_5MoeTextConfig.
defaults: [qwen35_9b, _self_]
name: qwen35_35b_a3b
family: qwen3_5_moe
layers: 40
hidden: 2048
kv_heads: 2
ffn: null
experts: 256
top_k: 8
expert_ffn: 512
shared_expert_ffn: 512
norm_topk_prob: true
aux_loss_coeff: 0.001
