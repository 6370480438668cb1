description: Tiny models on the CPU, to show that each kind of job runs
overrides: [device=cpu, train.steps=8]
jobs:
  - {name: system, overrides: [workload=bench, gpus=2], first: true}
  - {name: dense, overrides: [model=tiny, gpus=2]}
  - {name: dense_fp8cs, overrides: [model=tiny, precision=fp8cs]}
  - {name: moe, overrides: [model=tiny_moe]}
  - {name: serving, overrides: [workload=inference, model=tiny, infer.input_len=32, infer.output_len=16]}
