# Flags from the source of SGLang 1.0.1. docs/servers.md explains each key and each {placeholder}.
framework: SGLang
command: [
  sglang, serve, --model-path, "{model}", --served-model-name, "{name}", --host, "{host}", --port, "{port}",
  --load-format, "{load_format}", --tp-size, "{gpus}",
  --context-length, "{context}", --max-running-requests, "{concurrency}", --enable-metrics, --enable-cache-report,
]
with_revision: [--revision, "{revision}"]
precisions:
  fp32: [--dtype, float32]
  bf16: [--dtype, bfloat16]
  fp8cs: [--dtype, bfloat16, --quantization, fp8]
  fp8mx: [--dtype, bfloat16, --quantization, mxfp8]
precision_notes:
  fp8cs: one scale a row of a dense weight and a token of the activations where CUTLASS runs, else one a tensor
fixed: [
  --model-path, --host, --port, --load-format, --revision, --dtype, --quantization, --torchao-config,
  --tp-size, --tensor-parallel-size, --json-model-override-args, --config,
]
version_path: /server_info
