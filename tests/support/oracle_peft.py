"""peft, which would otherwise import the Transformer Engine sources that the tests install, and fail on them."""

import importlib
import sys

_loaded = sys.modules.pop("transformer_engine", None)
sys.modules["transformer_engine"] = None
try:
    peft = importlib.import_module("peft")
    peft.import_utils.is_te_pytorch_available()  # it remembers the answer
finally:
    del sys.modules["transformer_engine"]
    sys.modules.update({"transformer_engine": _loaded} if _loaded else {})
