"""The settings of a stored job that reach outside the benchmark, which someone else's result may not choose."""

from collections.abc import Collection, Mapping
from typing import Any

from harness.config.spec import InferSpec

_FOLDERS = ("dir", "local_dir", "resume")  # checkpoints are written, removed or unpickled there
_MEGATRON_ENDINGS = ("_factory", "_dir", "_path", "_file")  # a factory is a module to import


def settings_to_confirm(config: Mapping[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """By key, less those that the user typed."""
    env, infer, data, checkpoint, megatron = (
        section if isinstance(section := config.get(name), dict) else {}
        for name in ("env", "infer", "data", "checkpoint", "megatron")
    )
    found = {f"env.{name}": value for name, value in env.items()} | {"infer.endpoint": infer.get("endpoint")}
    variable = infer.get("api_key_env")
    if variable != InferSpec.api_key_env or (found["infer.endpoint"] and "infer.endpoint" not in typed):
        found["infer.api_key_env"] = variable
    if isinstance(headers := infer.get("headers"), dict):
        found |= {f"infer.headers.{name}": variable for name, variable in headers.items()}
    elif headers:
        found["infer.headers"] = headers
    if infer.get("endpoint") or "infer.endpoint" in typed:  # the file's text would leave this machine
        found |= {"infer.dataset": infer.get("dataset"), "data.path": data.get("path")}
    found |= {f"checkpoint.{name}": checkpoint.get(name) for name in _FOLDERS}
    found |= {f"megatron.{name}": value for name, value in megatron.items() if name.endswith(_MEGATRON_ENDINGS)}
    return {key: value for key, value in found.items() if value is not None and key not in typed}
