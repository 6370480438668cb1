"""Where the shipped config files are, and what a user's folder may be. Neither needs Hydra."""

import re
from pathlib import Path

from harness.config.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # a wheel, or a checkout
_MAX_PATH = 4096


def check_folder(key: str, path: str) -> None:
    if url := re.match(r"[A-Za-z][\w+.-]+://", path):
        raise InputError(f"{key} takes a folder, not a URL ({url[0]}). Mount the bucket, and name the mount's path.")
    if not 0 < len(path) <= _MAX_PATH or "\0" in path:
        raise InputError(f"{key} must be 1 to {_MAX_PATH} characters of text.")
