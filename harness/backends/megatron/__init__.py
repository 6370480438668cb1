"""Megatron-Core's model, schedules and optimizer. Call `load_megatron` before importing any other module of these."""

import importlib
import logging
import sys

from harness.config.errors import InputError, first_line
from harness.config.needs import te_load_advice
from harness.config.support import has_compiled_te

_LOGGED: set[object] = set()


def load_megatron(on_gpu: bool) -> bool:
    """Import Megatron-Core as this device needs it. True if it has Transformer Engine."""
    with_te = "transformer_engine.pytorch" in sys.modules
    if on_gpu and not with_te and has_compiled_te():
        _load("transformer_engine.pytorch", "Transformer Engine")
        with_te = True
    if not with_te:
        sys.modules["transformer_engine"] = None  # type: ignore[assignment]  # without a driver it fails in other ways
    if not on_gpu:
        from harness.backends.megatron.cpu import point_cuda_at_the_cpu
        from harness.backends.megatron.plain_mamba import provide_plain_mamba

        point_cuda_at_the_cpu()
        provide_plain_mamba()
    _load("megatron.core", "Megatron-Core")
    logging.getLogger("megatron.core.transformer.moe.token_dispatcher").addFilter(_first_of_its_kind)
    if not with_te:
        from harness.backends.megatron.local_layers import complete_local_layers

        complete_local_layers()
    if not on_gpu:
        from harness.backends.megatron.cpu import adapt_megatron

        adapt_megatron()
    return with_te


def _first_of_its_kind(record: logging.LogRecord) -> bool:
    """With a bf16 router, the flex dispatchers warn in every layer of every pass, inside the measured steps."""
    first = record.msg not in _LOGGED
    _LOGGED.add(record.msg)
    return first


def _load(module: str, name: str) -> None:
    try:
        importlib.import_module(module)
    except (ImportError, OSError, RuntimeError, AssertionError) as error:
        advice = te_load_advice(str(error)) or "See `harness doctor`."
        raise InputError(f"{name} does not load: {first_line(error)}. {advice}") from None
