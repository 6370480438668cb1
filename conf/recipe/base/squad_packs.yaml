# @package _global_
# Synthetic examples in place of the packed SQuAD that NVIDIA fine-tunes on. Their lengths are assumptions: 76 to 304
# tokens, 190 on average, with an answer of about 6. The one check is NVIDIA's LoRA table, whose 278.1 to 278.8 GFLOPs a
# token for Llama 3 70B count attention by example and leave out padding. These lengths fit it if 0.3% to 0.6% was
# padding, and each further 1% would allow examples about 350 tokens longer. The answers' share costs no time.
defaults:
  - override /workload: finetune

finetune: {example_len: 304, example_spread: 0.75, answer_share: 0.03}
train: {seq_len: 4096, global_batch: 32, micro_batch: 1}
