"""Running the harness, and the other programs that tests need."""

import functools
import json
import os
import shutil
import socket
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
HARNESS = [sys.executable, "-m", "harness"]
TELEMETRY_OFF = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
_LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x49));"
    "os.execv(sys.argv[1], sys.argv[1:])"
)


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def nvml_header_folder():
    try:
        return next(file for file in metadata.files("nvidia-nvml-dev") if file.name == "nvml.h").locate().parent
    except metadata.PackageNotFoundError:
        unavailable("nvidia-nvml-dev is not installed")


def run(command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **{"cwd": ROOT, **options})
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def harness_json(*arguments, status=0, **options):
    return json.loads(run([*HARNESS, *arguments, "--json"], status, **options).stdout)


@functools.cache
def _private_network():
    """torchrun's store listens on every address, so where it can, it gets a network with loopback alone."""
    prefix = ["unshare", "--map-root-user", "--net", sys.executable, "-c", _LOOPBACK_UP]
    works = shutil.which("unshare") and not subprocess.run([*prefix, sys.executable, "-c", ""]).returncode
    return prefix if works else []


def torchrun(ranks, *arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", *options]
    return ["env", "GLOO_SOCKET_IFNAME=lo", *_private_network(), *launcher, *map(str, arguments)]


def descendants(pid):
    """The live processes below a process, found by their parent ids."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        except OSError:
            continue
    children = [child for child, parent in parents.items() if parent == pid]
    return children + [lower for child in children for lower in descendants(child)]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
