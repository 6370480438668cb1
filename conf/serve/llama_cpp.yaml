# Flags of llama.cpp b9222. docs/servers.md explains each key and each {placeholder}.
# Naming the devices makes a build without CUDA fail, where it would otherwise run on the CPU under a GPU's name.
framework: llama.cpp
model_format: gguf
command: [
  llama-server, --model, "{model}", --alias, "{name}", --host, "{host}", --port, "{port}",
  --device, "{devices}", --n-gpu-layers, all, --fit, "off",
  --ctx-size, "{total_context}", --parallel, "{concurrency}", --metrics,
]
with_several_gpus: [--split-mode, tensor]
fixed: [
  --model, -m, --model-url, -mu, --hf-repo, -hf, -hfr, --hf-file, -hff, --docker-repo, -dr, --host, --port,
  --device, -dev, --rpc,
]
version_path: /props
version_key: build_info
