# GPT-OSS-120B. Shape from transformers 5.27.1.
defaults: [gpt_oss_20b, _self_]
name: gpt_oss_120b
layers: 36
experts: 128
