# The pretraining jobs that NVIDIA/exemplar-performance @e249aa3 runs on 512 H100s, and three that fit in two nodes.
description: NVIDIA's acceptance workloads for H100, after a check of the fabric
max_gpus: 512
jobs:
  - {name: fabric_one_node, overrides: [workload=bench, hardware=h100], gpus: node, first: true}
  # Past two nodes the mark needs SHARP. Without it, the largest job still finds a slow node.
  - {name: fabric_two_nodes, overrides: [workload=bench, hardware=h100, gpus=16], first: true}
  - {name: fabric, overrides: [workload=bench, hardware=h100], gpus: max, min_gpus: 24, first: true}
  - {name: llama3_8b_bf16, recipes: [llama3_8b_pretrain_8gpu_h100_bf16]}
  - {name: llama3_8b_fp8cs, recipes: [llama3_8b_pretrain_8gpu_h100_fp8cs]}
  - {name: qwen3_30b_a3b_fp8cs, recipes: [qwen3_30b_a3b_pretrain_16gpu_h100_fp8cs]}
  - {name: gpt_oss_120b_bf16, recipes: [gpt_oss_120b_pretrain_64gpu_h100_bf16], gpus: max}
  - {name: llama3_70b_bf16, recipes: [llama3_70b_pretrain_64gpu_h100_bf16], gpus: max}
  - {name: llama3_70b_fp8cs, recipes: [llama3_70b_pretrain_64gpu_h100_fp8cs], gpus: max}
  - {name: nemotronh_56b_fp8cs, recipes: [nemotronh_56b_pretrain_64gpu_h100_fp8cs], gpus: max}
  - {name: qwen3_235b_a22b_bf16, recipes: [qwen3_235b_a22b_pretrain_256gpu_h100_bf16], gpus: max}
