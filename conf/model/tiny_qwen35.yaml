# A dense Qwen3.5 small enough for a CPU smoke test.
defaults: [tiny_next, _self_]
name: tiny_qwen35
family: qwen3_5
ffn: 384
experts: 0
top_k: 0
expert_ffn: 0
shared_expert_ffn: 0
mtp_layers: 0
