"""The update of a compiled job, which on a GPU is a kernel of our own."""

from peers.sides import other_processes, time_s

from gpu_cases.framework import Figures, Node, expect
from gpu_cases.kernels import relative_error

_GROUP = {"lr": 1e-2, "betas": (0.9, 0.95), "eps": 1e-8, "weight_decay": 0.1}
_BYTES_A_PARAMETER = 28


def check(node: Node) -> Figures:
    import torch

    from harness.backends.update import adam_state, matrix_updater
    from harness.measure.device import open_device

    device = open_device("cuda" if node.gpu else "cpu", 0)
    update, scale = matrix_updater(device.torch), torch.tensor(0.25, device=device.torch)
    figures: Figures = {}
    for shape in ((37, 61), (2**15 if node.gpu else 64, 4096)):
        master = torch.randn(shape, device=device.torch)
        start, exact, copy = master.clone(), master.clone(), master.bfloat16()
        ours, torchs = (torch.optim.AdamW([each], **_GROUP, fused=True) for each in (master, exact))  # type: ignore[arg-type]
        state, amax = adam_state(ours, master), master.new_empty(())
        for _ in range(3):
            gradient = torch.randn_like(copy)
            exact.grad = gradient.float() * scale
            torchs.step()
            state["step"] += 1
            update(master, gradient, copy, state, scale, _GROUP, amax.zero_())
        error = figures[f"error_{shape[0]}x{shape[1]}"] = relative_error(master - start, exact - start)
        node.judge("the update's values", error < 1e-4, f"a {shape} matrix moves {error:.1e} away from torch's AdamW")
        node.judge("the amax", amax == master.abs().max(), f"the amax of a {shape} matrix is not its largest magnitude")
        rounded = torch.equal(copy, master.bfloat16())
        node.judge("the bf16 copy", rounded, f"the bf16 copy of a {shape} matrix is not the master, rounded")
    seconds = time_s(lambda: update(master, gradient, copy, state, scale, _GROUP), 20, device)
    expect(not other_processes(device), "another process used the GPU")
    return figures | {"gb_per_s": _BYTES_A_PARAMETER * master.numel() / seconds / 1e9 if node.gpu else None}
