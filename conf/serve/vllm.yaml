# Flags from the source of vLLM 0.36.0. docs/servers.md explains each key and each {placeholder}.
framework: vLLM
command: [
  vllm, serve, "{model}", --served-model-name, "{name}", --host, "{host}", --port, "{port}",
  --load-format, "{load_format}", --tensor-parallel-size, "{gpus}",
  --max-model-len, "{context}", --max-num-seqs, "{concurrency}", --enable-prompt-tokens-details,
]
with_revision: [--revision, "{revision}", --tokenizer-revision, "{revision}"]
precisions:
  fp32: [--dtype, float32]
  bf16: [--dtype, bfloat16]
  fp8cs: [--dtype, bfloat16, --quantization, fp8_per_tensor]
  fp8row: [--dtype, bfloat16, --quantization, fp8_per_channel]
  fp8block: [--dtype, bfloat16, --quantization, fp8_per_block]
  fp8mx: [--dtype, bfloat16, --quantization, mxfp8]
precision_notes:
  fp8cs: one scale a weight, and one a token of the activations where CUTLASS runs
fixed: [
  --model, --host, --port, --uds, --load-format, --revision, --dtype, --quantization, -q, --quantization-config,
  --tensor-parallel-size, -tp, --hf-overrides, --hf-config-path, --config,
]
env:
  VLLM_NO_USAGE_STATS: "1"
version_path: /version
