"""Writes traces in the format of PyTorch's profiler. Their times are made up, and in microseconds."""

import gzip
import json

GEMM = "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT"
ATTENTION = "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7_64x128x128_4x1x1_cga1x1x1_kernel0_0"
ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float> >"
NCCL = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
COPY = "Memcpy HtoD (Pinned -> Device)"
UNKNOWN = "somebodys_kernel"
_PROCESS = 4000


class MadeUpTrace:
    def __init__(self, rank=None, world_size=2, **header):
        self.events, self.correlation = [], 0
        self.header = {"schemaVersion": 1, **header}
        if rank is not None:
            self.header["distributedInfo"] = {"backend": "nccl", "rank": rank, "world_size": world_size}

    def add(self, category, name, start, length, arguments, process=_PROCESS, thread=1):
        place = {"pid": process, "tid": thread, "ts": start, "dur": length}
        self.events.append({"ph": "X", "cat": category, "name": name, **place, "args": arguments})

    def range(self, name, start, length, thread=1):
        self.add("user_annotation", name, start, length, {"External id": len(self.events)}, thread=thread)

    def operator(self, name, start, length, shapes=None, thread=1, dtype="c10::BFloat16"):
        inputs = {"Input Dims": shapes, "Input type": [dtype] * len(shapes)} if shapes else {}
        ids = {"External id": len(self.events), "Record function id": 0, "Ev Idx": len(self.events)}
        self.add("cpu_op", name, start, length, ids | inputs, thread=thread)

    def call(self, name, start, thread=1):
        """Gives the call's correlation."""
        self.correlation += 1
        category = "cuda_runtime" if name.startswith("cuda") else "cuda_driver"
        self.add(category, name, start, 1, {"cbid": 211, "correlation": self.correlation}, thread=thread)
        return self.correlation

    def kernel(self, name, start, length, correlation, stream=7, device=0, **fields):
        arguments = {"device": device, "stream": stream, "correlation": correlation, **fields}
        self.add(
            "gpu_memcpy" if name.startswith("Memcpy") else "kernel", name, start, length, arguments, device, stream
        )

    def launch(self, name, at, start, length, thread=1, call="cudaLaunchKernel", **fields):
        call = "cudaMemcpyAsync" if name.startswith("Memcpy") else call
        self.kernel(name, start, length, self.call(call, at, thread), **fields)

    def text(self):
        return json.dumps(self.header | {"traceEvents": self.events}, indent=1)

    def write(self, path):
        path.write_bytes(gzip.compress(self.text().encode()) if path.suffix == ".gz" else self.text().encode())
        return path


def two_steps(rank=None, **header):
    """Each has 30 of GEMM, and 10 of exposed and 10 of hidden communication. The GPU idles for 20 between them."""
    trace = MadeUpTrace(rank, **header)
    for began in (1000, 1060):
        trace.range("step", began, 50)
        trace.launch(GEMM, began + 1, began + 5, 30)
        trace.launch(NCCL, began + 2, began + 25, 20, stream=20)
    return trace
