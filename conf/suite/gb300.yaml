# The pretraining jobs that NVIDIA/exemplar-performance @e249aa3 runs on 512 GB300s, and two that fit in two nodes.
# Two of them have smaller recipes that are not listed: their only published figure is of a much faster layout.
description: NVIDIA's acceptance workloads for GB300, after a check of the fabric
max_gpus: 512
jobs:
  # A rack's NVLink and the network have a mark each, and traffic that crosses both has none.
  - {name: fabric_rack, overrides: [workload=bench, hardware=gb300], gpus: max, max_gpus: 64, first: true}
  - name: fabric_network
    overrides: [workload=bench, hardware=gb300, env.NCCL_MNNVL_ENABLE=0]
    gpus: max
    min_gpus: 76
    first: true
  - {name: llama3_8b_fp8cs, recipes: [llama3_8b_pretrain_8gpu_gb300_fp8cs]}
  - {name: qwen3_30b_a3b_fp8mx, recipes: [qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx]}
  - name: deepseek_v3_bf16
    recipes: [deepseek_v3_pretrain_64gpu_gb300_bf16_fsdp, deepseek_v3_pretrain_256gpu_gb300_bf16]
    gpus: max
  - {name: deepseek_v3_fp8mx, recipes: [deepseek_v3_pretrain_256gpu_gb300_fp8mx], gpus: max}
  - {name: deepseek_v3_nvfp4, recipes: [deepseek_v3_pretrain_256gpu_gb300_nvfp4], gpus: max}
  - {name: gpt_oss_120b_bf16, recipes: [gpt_oss_120b_pretrain_64gpu_gb300_bf16], gpus: max}
  - {name: kimi_k2_fp8mx, recipes: [kimi_k2_pretrain_256gpu_gb300_fp8mx], gpus: max}
  - name: llama31_405b_fp8cs
    recipes: [llama31_405b_pretrain_128gpu_gb300_fp8cs, llama31_405b_pretrain_256gpu_gb300_fp8cs]
    gpus: max
  - name: llama31_405b_nvfp4
    recipes: [llama31_405b_pretrain_128gpu_gb300_nvfp4, llama31_405b_pretrain_256gpu_gb300_nvfp4]
    gpus: max
  - name: llama3_70b_fp8cs
    recipes: [llama3_70b_pretrain_32gpu_gb300_fp8cs, llama3_70b_pretrain_64gpu_gb300_fp8cs]
    gpus: max
  - {name: llama3_70b_nvfp4, recipes: [llama3_70b_pretrain_64gpu_gb300_nvfp4], gpus: max}
  - name: nemotronh_56b_fp8cs
    recipes: [nemotronh_56b_pretrain_64gpu_gb300_fp8cs, nemotronh_56b_pretrain_256gpu_gb300_fp8cs]
    gpus: max
  - {name: nemotron_3_super_bf16, recipes: [nemotron_3_super_pretrain_64gpu_gb300_bf16], gpus: max}
  - {name: nemotron_3_super_fp8mx, recipes: [nemotron_3_super_pretrain_64gpu_gb300_fp8mx], gpus: max}
  - name: qwen3_235b_a22b_bf16
    recipes: [qwen3_235b_a22b_pretrain_64gpu_gb300_bf16, qwen3_235b_a22b_pretrain_256gpu_gb300_bf16]
    gpus: max
  - {name: qwen3_235b_a22b_fp8mx, recipes: [qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx], gpus: max}
