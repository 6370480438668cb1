# Flags from the source of TensorRT-LLM's trtllm-serve. docs/servers.md explains each key and each {placeholder}.
# It has no `precisions`, because it runs a checkpoint in the format that it is stored in.
framework: TensorRT-LLM
command: [
  trtllm-serve, serve, "{model}", --host, "{host}", --port, "{port}", --tp_size, "{gpus}",
  --max_seq_len, "{context}", --max_batch_size, "{concurrency}", --extra_llm_api_options, "{options}",
]
options:
  load_format: "{load_format}"
  enable_chunked_prefill: true  # without it, a prompt past max_num_tokens is refused
  return_perf_metrics: true  # this and the next turn on its Prometheus page
  enable_iter_perf_stats: true
with_revision: [--revision, "{revision}"]
fixed: [
  --host, --port, --revision, --hf_revision, --tp_size, --tensor_parallel_size, --extra_llm_api_options, --config,
]
version_path: /version
