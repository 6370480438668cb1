"""The git commit of the harness's own checkout. An installed wheel has none, wherever it lies."""

import os
import subprocess
import tomllib
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).resolve().parents[2]
_NEW_SOURCE = ("? harness/", "? conf/")  # other untracked files, such as logs, change no run
_HEAD = "# branch.oid "
_TIMEOUT_S = 5


def describe_revision(root: Path = _ROOT) -> dict[str, Any]:
    lines = _status(root) if _is_our_checkout(root) else []
    heads = (line.removeprefix(_HEAD) for line in lines if line.startswith(_HEAD))
    commit = next((head for head in heads if head != "(initial)"), None)
    changed = (not line.startswith(("#", "?")) or line.replace('"', "").startswith(_NEW_SOURCE) for line in lines)
    return {"harness_commit": commit, "harness_dirty": any(changed) if commit else None}


def _is_our_checkout(root: Path) -> bool:
    """`pip install --target` can put the package at the top of someone else's repository."""
    try:
        project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        return project["name"] == "gpu-harness" and (root / ".git").exists()
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _status(root: Path) -> list[str]:
    # A git hook exports GIT_DIR, and past a damaged .git the search would go on into the folders above.
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or "CONFIG" in name}
    environment = kept | {"GIT_CEILING_DIRECTORIES": str(root.parent)}
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=normal"]
    try:
        done = subprocess.run(command, cwd=root, env=environment, capture_output=True, timeout=_TIMEOUT_S, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return done.stdout.decode(errors="replace").splitlines()
