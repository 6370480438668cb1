# GKE's A4X Max nodes (GB300), for `harness submit k8s`. The figures are those of the Qwen3 charts under
# training/a4x-max in AI-Hypercomputer/gpu-recipes @2e1fd5e.
gpus_per_node: 4
node_selector: [kubernetes.io/arch=arm64]
tolerations: [nvidia.com/gpu, cloud.google.com/impending-node-termination, "kubernetes.io/arch=arm64:NoSchedule"]
shared_memory_gib: 250
rdma_device_class: mrdma.google.com
rdma_devices: 8
env: {GLOO_SOCKET_IFNAME: eth0}
