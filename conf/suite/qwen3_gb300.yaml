description: The 16 core Qwen3 recipes for GB300, each at its own size
jobs:
  - {name: qwen3_235b_64gpu_bf16, recipes: [qwen3_235b_a22b_pretrain_64gpu_gb300_bf16]}
  - {name: qwen3_235b_64gpu_fp8cs, recipes: [qwen3_235b_a22b_pretrain_64gpu_gb300_fp8cs]}
  - {name: qwen3_235b_64gpu_fp8mx, recipes: [qwen3_235b_a22b_pretrain_64gpu_gb300_fp8mx]}
  - {name: qwen3_30b_8gpu_bf16, recipes: [qwen3_30b_a3b_pretrain_8gpu_gb300_bf16]}
  - {name: qwen3_30b_8gpu_fp8cs, recipes: [qwen3_30b_a3b_pretrain_8gpu_gb300_fp8cs]}
  - {name: qwen3_30b_8gpu_fp8mx, recipes: [qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx]}
  - {name: qwen3_235b_256gpu_bf16, recipes: [qwen3_235b_a22b_pretrain_256gpu_gb300_bf16]}
  - {name: qwen3_235b_256gpu_fp8cs, recipes: [qwen3_235b_a22b_pretrain_256gpu_gb300_fp8cs]}
  - {name: qwen3_235b_256gpu_fp8mx, recipes: [qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx]}
  - {name: qwen3_235b_256gpu_fp8mx_large_scale, recipes: [qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx_large_scale]}
  - {name: qwen3_235b_64gpu_nvfp4, recipes: [qwen3_235b_a22b_pretrain_64gpu_gb300_nvfp4]}
  - {name: qwen3_235b_256gpu_nvfp4, recipes: [qwen3_235b_a22b_pretrain_256gpu_gb300_nvfp4]}
  - {name: qwen3_30b_32gpu_bf16, recipes: [qwen3_30b_a3b_pretrain_32gpu_gb300_bf16]}
  - {name: qwen3_30b_32gpu_fp8cs, recipes: [qwen3_30b_a3b_pretrain_32gpu_gb300_fp8cs]}
  - {name: qwen3_next_80b_64gpu_bf16, recipes: [qwen3_next_80b_a3b_pretrain_64gpu_gb300_bf16]}
  - {name: qwen3_next_80b_64gpu_fp8mx, recipes: [qwen3_next_80b_a3b_pretrain_64gpu_gb300_fp8mx]}
