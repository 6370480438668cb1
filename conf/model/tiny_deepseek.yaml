# A DeepSeek-V3 small enough for a CPU smoke test. Its heads are full size, since fused kernels take few shapes.
defaults: [deepseek_v3, _self_]
name: tiny_deepseek
layers: 2
hidden: 128
heads: 4
kv_heads: 4
q_lora_rank: 128
kv_lora_rank: 128
vocab: 512
dense_first_layers: 1
ffn: 384
experts: 8
top_k: 2
expert_ffn: 128
shared_expert_ffn: 128
router_groups: 2
router_group_top_k: 1
bench_seq_len: 128
bench_micro_batch: 4
bench_lr: 3.0e-3
