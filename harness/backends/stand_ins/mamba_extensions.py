"""The CUDA extensions of mamba-ssm and causal-conv1d, where only their Python and Triton code is installed.

Mamba-2 never calls the first, which mamba-ssm imports all the same. The second writes into tensors that its Python
has allocated, so a call that does nothing takes the same memory.
"""

import importlib.util
import sys
import types

_EXTENSIONS = {
    "mamba_ssm": ("selective_scan_cuda", (), "nothing, as Mamba-2 does not call it"),
    "causal_conv1d": ("causal_conv1d_cuda", ("causal_conv1d_fwd", "causal_conv1d_bwd"), "calls that run no kernel"),
}


def stand_in_for_mamba_extensions() -> dict[str, str]:
    """Gives what was replaced, and by what."""
    replaced = {}
    for package, (name, functions, by) in _EXTENSIONS.items():
        if importlib.util.find_spec(package) and not importlib.util.find_spec(name):
            sys.modules[name] = module = types.ModuleType(name)
            vars(module).update(dict.fromkeys(functions, lambda *_: None))
            replaced[f"{package.replace('_', '-')}'s compiled extension"] = (
                f"{by}. The job needs it, and it is not here"
            )
    return replaced
