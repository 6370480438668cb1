"""Refuses a search for the highest load where it cannot run."""

from collections.abc import Mapping
from typing import Any

from harness.config.errors import InputError


def searches(config: Mapping[str, Any]) -> bool:
    return bool((config.get("infer") or {}).get("search"))


def check_search(config: Mapping[str, Any], here: bool, submitting: bool) -> None:
    infer = config.get("infer") or {}
    most = infer.get("search_max")
    if not searches(config):
        if most is not None:
            raise InputError("infer.search_max would do nothing: it needs infer.search=true.")
        return
    if config.get("suite"):
        raise InputError("infer.search does not go with a suite, which judges one run of each job. Search by itself.")
    if submitting and not infer.get("serve"):  # that job is one task, which can run one point after another
        raise InputError(
            "infer.search chooses each load from the last result, and a submitted job is one run. Put `harness run` "
            "in a batch script, without srun, or submit a grid such as -m infer.concurrency=8,32,128."
        )
    if not (here or submitting):
        raise InputError(
            "infer.search needs measured latencies, so it is for `harness run`. "
            "Here, give the loads: -m infer.concurrency=8,32,128."
        )
    if infer.get("trace"):
        raise InputError("infer.search varies the load, and infer.trace fixes it. Drop one of them.")
    if (config.get("repeats") or 1) > 1:
        raise InputError(
            "repeats does not go with infer.search, which repeats its own answer. "
            "For several searches, use -m seed=1,2,3."
        )
    name = "rate" if infer.get("rate") else "concurrency"
    if most is not None and name == "concurrency" and most % 1:
        raise InputError(f"infer.search_max={most:g} must be a whole concurrency. For a rate, add infer.rate.")
    if most is not None and most < (start := infer.get(name) or 1):
        raise InputError(f"infer.search_max={most:g} is below infer.{name}={start:g}, where the search starts.")
