"""An LLM benchmark harness for NVIDIA GPUs."""

import sys

from harness.moved import MovedModules

sys.meta_path.append(MovedModules())

__version__ = "0.1.0"
