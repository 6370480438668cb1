"""These tests need the CUDA libraries that scripts/cuda_stack.sh sets up, and no GPU."""

from pathlib import Path

import pytest

from harness.config.errors import InputError
from harness.config.support import has_compiled_te
from harness.launch.null_gpu.build import driver_folder
from tests.support.programs import unavailable


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def cuda_stack():
    try:
        driver_folder()
    except InputError as error:
        unavailable(str(error))
    if not has_compiled_te():
        unavailable("Transformer Engine's extension is not built: see scripts/build_te")
