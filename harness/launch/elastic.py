"""Starts torchrun's elastic agent on this node. It restarts the ranks; we only watch, and end those that hang."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.config.errors import InputError
from harness.launch.channel import SUPERVISOR_PID

NODES, NODE_RANK = "HARNESS_NODES", "HARNESS_NODE_RANK"
EXIT_RESUMABLE = 75  # EX_TEMPFAIL
_NAME_WAIT_S = 20  # a new pod's name takes a moment to resolve


@dataclass(frozen=True)
class Node:
    rank: int = 0
    count: int = 1

    @classmethod
    def of_submitted_job(cls) -> "Node":
        try:
            return cls(int(os.environ.get(NODE_RANK) or os.environ.get("SLURM_NODEID", "0")), int(os.environ[NODES]))
        except (KeyError, ValueError):
            raise InputError(f"{NODES} and {NODE_RANK} must be whole numbers.") from None


def start_agent(
    node: Node, ranks: int, max_restarts: int, program: Sequence[str], env: Mapping[str, str], scratch: Path, log: Path
) -> "subprocess.Popen[bytes]":
    """`ranks` is the number on this node."""
    options = [
        f"--nnodes={node.count}",
        f"--nproc-per-node={ranks}",
        f"--max-restarts={max_restarts}",
        "--signals-to-handle=SIGUSR2",  # on SIGTERM it would kill ranks that are saving a last checkpoint
        f"--log-dir={scratch / 'agent'}",
        "--rdzv-backend=c10d",
        "--rdzv-id=harness",
        *_meeting_place(node, env, scratch),
    ]
    # The agent's own store would outlive a restart, with the last attempt's keys in it.
    env = {**env, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", SUPERVISOR_PID: str(os.getpid()), "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-P", "-m", "harness.workloads.goodput.agent", *options, "--no-python", *program]
    with log.open("ab") as output:
        return subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
        )


def _meeting_place(node: Node, env: Mapping[str, str], scratch: Path) -> list[str]:
    if node.count == 1:  # a file, so that no port is opened and none can clash
        return ["--rdzv-conf=store_type=file", f"--rdzv-endpoint={scratch / 'agents'}", "--local-addr=127.0.0.1"]
    host, port = env["MASTER_ADDR"], env["MASTER_PORT"]
    options = [f"--rdzv-conf=is_host={int(node.rank == 0)},read_timeout=600", f"--rdzv-endpoint={host}:{port}"]
    # The address that leads to the first node, as this one's own name may resolve nowhere. Nothing is sent.
    for _ in range(_NAME_WAIT_S):
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as route:
            route.connect((host, int(port)))
            return [*options, f"--local-addr={route.getsockname()[0]}"]
        time.sleep(1)
    return options
