"""Checks that the scheduler has put each expert group inside one NVLink domain.

HybridEP is told how many consecutive ranks share a domain, and only warns when they do not.
"""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from harness.config.errors import InputError

_NO_FABRIC = str(uuid.UUID(int=0))  # the cluster that NVML names where NVLink ends at the node


def count_cliques(ranks: Sequence[Mapping[str, Any]]) -> int | None:
    """None if any rank's is unknown, or if its NVLink ends at the node."""
    cliques = {rank.get("nvlink_clique") for rank in ranks}
    return len(cliques) if all(clique and not clique.startswith(_NO_FABRIC) for clique in cliques) else None


def check_cliques(ranks: Sequence[Mapping[str, Any]], domain_ranks: int) -> None:
    """`ranks` holds each one's `host` and `nvlink_clique`. A clique that is unknown fails nothing."""
    for first in range(0, len(ranks), domain_ranks):
        group = ranks[first : first + domain_ranks]
        hosts: dict[str, str] = {}
        for rank in group:
            if (clique := rank["nvlink_clique"]) and not clique.startswith(_NO_FABRIC):
                hosts.setdefault(clique, rank["host"])
        if len(hosts) > 1:
            one, other, *_ = (f"{host} is in clique {clique}" for clique, host in hosts.items())
            raise InputError(
                f"HybridEP needs ranks {first} to {first + len(group) - 1} of an expert group in one NVLink domain, "
                f"but {one} and {other}. Give each {domain_ranks} consecutive ranks one rack "
                "(on Slurm, with cluster.segment), or lower parallel.ep."
            )
