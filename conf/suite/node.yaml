# The steps give a window of 5 s on a whole node, which power needs, and are few enough for one GPU.
description: "One machine's GPUs: the system benchmark, dense and MoE training in each precision, and serving"
startup_min: 1
overrides: [device=cuda]
jobs:
  - {name: system, overrides: [workload=bench], gpus: node, first: true}
  - name: dense
    overrides: [model=llama32_1b, train.steps=60]
    precisions: [bf16, fp8cs, fp8mx, nvfp4]
    gpus: node
  - name: moe
    overrides: [model=qwen3_30b_a3b, model.layers=2, train.routing=balanced, train.steps=150]
    precisions: [bf16, fp8cs, fp8mx, nvfp4]
    gpus: node
  - {name: serving, overrides: [model=llama32_1b, usecase=chat, infer.concurrency=16, infer.requests=64, gpus=1]}
