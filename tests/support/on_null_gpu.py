"""Work that needs the null GPU. `in_own_process` runs each in one process, since the imports take most of the time."""

import json
import os
import sys

from harness.launch.null_gpu import null_gpu_environment
from tests.support.programs import run
from tests.support.specs import spec


def environment(hardware, gpus=1):
    return os.environ | null_gpu_environment(spec(f"hardware={hardware}").hardware, gpus)


def in_own_process(name, hardware, *arguments):
    done = run([sys.executable, "-m", __name__, name, *arguments], env=environment(hardware))
    return json.loads(done.stdout.splitlines()[-1])


def rehearse_each(*jobs):
    """Jobs of one backend, as this rank."""
    import torch

    from harness.backends.stand_ins import install_stand_ins
    from harness.measure.device import open_device
    from harness.workloads.inputs import Inputs
    from harness.workloads.rehearsal.rank import rehearse_serving, rehearse_training

    device, seen = open_device("cuda", 0), {}
    install_stand_ins(spec(jobs[0]))
    torch._dynamo.config.disable = True  # the libraries compile small functions of their own, for seconds each
    for job in jobs:
        print(job, file=sys.stderr)
        if spec(job).serves:
            readings, method = rehearse_serving(spec(job), Inputs(), device, print)
        else:
            readings, method = rehearse_training(spec(job), 2, Inputs(), device, print)
        seen[job] = readings | method
        if parallel_state := sys.modules.get("megatron.core.parallel_state"):
            parallel_state.destroy_model_parallel()
    return seen


def overlap_buffers(job):
    """After a step of one of two ranks: whether each FP8 job's dgrad buffer is a ring, and whether it holds FP8."""
    from harness.workloads.rehearsal.alone import join_alone

    join_alone(0, 2)
    rehearse_each(job)
    from transformer_engine.pytorch.module.base import get_ub

    buffers = {gemm: get_ub(f"{gemm}_dgrad", True) for gemm in ("qkv", "fc1")}
    return {gemm: [buffer.is_p2p_overlap(), buffer.is_fp8_ubuf()] for gemm, buffer in buffers.items()}


def driver_behaviour():
    import torch

    from harness.measure.null_driver import launches, used_bytes
    from harness.measure.nvml import open_gpu

    def error_of(work):
        try:
            work()
        except Exception as error:
            return str(error)

    def captured(work):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            work()

    def fork(join):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            values.add_(1)
        if join:
            torch.cuda.current_stream().wait_stream(side)

    gpu, side, values = torch.cuda.get_device_properties(0), torch.cuda.Stream(), torch.tensor([3.0, 4.0]).cuda()
    seen = {"gpu": [gpu.name, gpu.major, gpu.minor, gpu.total_memory], "sent": values.tolist()}
    before, square = launches(), torch.empty(64, 64, device="cuda", dtype=torch.bfloat16)
    values.add_(1), square @ square
    seen |= {"launches": launches() - before, "computed": values.tolist()}

    held = torch.empty(70 * 2**30, dtype=torch.uint8, device="cuda")
    seen["too_much"] = error_of(lambda: torch.empty(10 * 2**30, dtype=torch.uint8, device="cuda"))
    del held
    torch.cuda.empty_cache()
    seen |= {"used": used_bytes() - torch.cuda.memory_reserved(), "nvml": type(open_gpu(str(gpu.uuid))).__name__}
    seen["joined"] = error_of(lambda: captured(lambda: fork(join=True)))
    seen["read_in_capture"] = error_of(lambda: captured(lambda: values.sum().item()))
    seen["unjoined"] = error_of(lambda: captured(lambda: fork(join=False)))
    return seen


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
    os._exit(0)
