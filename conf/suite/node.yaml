# The models are small and the runs short, so that the whole takes under 15 minutes.
description: "One machine's GPUs: the system benchmark, dense and MoE training in each precision, and serving"
startup_min: 1
overrides: [device=cuda]
jobs:
  - {name: system, overrides: [workload=bench], gpus: node, first: true}
  - name: dense
    overrides: [model=llama32_1b, train.steps=25]
    precisions: [bf16, fp8cs, fp8mx, nvfp4]
    gpus: node
  - name: moe
    overrides: [model=qwen3_30b_a3b, model.layers=2, train.routing=balanced, train.steps=25]
    precisions: [bf16, fp8cs, fp8mx, nvfp4]
    gpus: node
  - {name: serving, overrides: [model=llama32_1b, usecase=chat, infer.concurrency=16, infer.requests=64, gpus=1]}
