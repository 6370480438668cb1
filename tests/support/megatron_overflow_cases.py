"""Takes five steps through Megatron's PagedStashRunner, of which the second overflows, and prints what was counted."""

import json
from types import SimpleNamespace
from unittest.mock import Mock

from harness.backends.megatron import load_megatron
from harness.backends.megatron.overflows import Overflows

load_megatron(on_gpu=False)
from megatron.core.transformer.moe.paged_stash import PagedStashRunner  # noqa: E402


def counted(graph_warmup_steps):
    overflows, optimizer, one_pass, steps = Overflows(), Mock(), Mock(), []
    runner = PagedStashRunner(SimpleNamespace(moe_paged_stash=True), False, [], optimizer, one_pass)
    # On a GPU, kernels set these flags.
    flags = iter([(0, 0, 0), (0, 1, 0), *[(0, 0, 0)] * 4])
    runner.check_moe_overflow = flags.__next__
    overflows.watch(runner, graph_warmup_steps)
    for _ in range(5):
        runner(model=[], data_iterator=[], num_microbatches=1, seq_length=8, forward_only=False)
        overflows.end_step()
        steps.append(overflows.steps)
    return {"steps": steps, "passes": one_pass.call_count, "gradients_cleared": optimizer.zero_grad.call_count}


print(json.dumps({warmup: counted(warmup) for warmup in (0, 2)}))
