"""Causes in the machine and its load, which every run is watched for."""

from collections.abc import Iterator
from statistics import median

from harness.diagnosis.case import Case
from harness.diagnosis.cause import Cause
from harness.results.flags import Flag

_LEAST_COST = 0.02
_LEAST_LEAD = {False: 0.10, True: 0.35}  # of the step, by whether it ran on a CPU, whose steps vary more
_FIND_THE_GPU = "Run `harness doctor --bench` on that node, and leave it out if it is slow there too."
_FROM_FLAGS = {
    Flag.SHARED_GPU: "shared_gpu",
    Flag.MIXED_GPUS: "mixed_gpus",
    Flag.RECOMPILED: "cold_steps",
    Flag.NO_WARMUP: "cold_steps",
    Flag.BUFFER_OVERFLOW: "buffer_overflow",
    Flag.BELOW_MARK: "slow_fabric",
    Flag.OVERLOADED: "overload",
    Flag.CLIENT_LIMITED: "slow_client",
}


def machine_causes(case: Case) -> Iterator[Cause]:
    yield from filter(None, (_slow_rank(case), _data_wait(case)))
    yield from _low_clocks(case)
    for flag, name in _FROM_FLAGS.items():
        if seen := case.seen(flag):
            yield Cause(name, seen, flag.advice)


def _slow_rank(case: Case) -> Cause | None:
    if seen := case.seen(Flag.STRAGGLER):
        if (ratio := max(filter(None, case.metric("slowdown_by_rank") or ()), default=0)) > 1:
            return Cause("slow_rank", seen, _FIND_THE_GPU, 1 - 1 / ratio, "at most")
        return Cause("slow_rank", seen, _FIND_THE_GPU)
    if (share := _badput_share(case, "straggler")) >= _LEAST_COST:
        ranks = {fault["rank"] for fault in case.metric("faults") or () if fault["fault"] == "slow"}
        struck = f", and a slow fault struck rank {', '.join(map(str, sorted(ranks - {None})))}" if ranks else ""
        seen = f"slow steps took {case.metric('badput_s')['straggler']:,.1f} s more than the usual ones{struck}"
        return Cause("slow_rank", seen, "Drop that fault." if ranks else _FIND_THE_GPU, share, "measured")
    return _awaited_rank(case)


def _awaited_rank(case: Case) -> Cause | None:
    """The last rank to reach the collectives waits least in them, whether its GPU or its host is slow."""
    stages: dict[int, dict[int, float]] = {}
    for row in case.metric("rank_breakdowns") or ():
        if row["rank"] is not None and row["step_s"] > 0:
            waits = stages.setdefault(case.spec.stage_of(row["rank"]) if case.spec else 0, {})
            waits[row["rank"]] = row["parts_s"].get("exposed_communication", 0) / row["step_s"]
    leads = []
    for waits in (waits for waits in stages.values() if len(waits) > 1):
        last = min(waits, key=waits.__getitem__)
        usual = median(share for rank, share in waits.items() if rank != last)
        leads.append((usual - waits[last], last, usual))
    if not leads or max(leads)[0] < _LEAST_LEAD[case.on_cpu]:
        return None
    lead, last, usual = max(leads)
    seen = (
        f"the others wait for rank {last}: they spend {usual:.0%} of the step in collectives, and it {usual - lead:.0%}"
    )
    remedy = "Set its parts against another rank's. More compute is a slow GPU or more work, and more idle a slow host."
    return Cause("slow_rank", seen, remedy, lead, "measured")


def _data_wait(case: Case) -> Cause | None:
    remedy = f"{Flag.DATA_STALL.advice} With data.path, put TMPDIR on a local disk."
    if (share := _badput_share(case, "data_wait")) >= _LEAST_COST:
        seen = f"the steps waited {case.metric('badput_s')['data_wait']:,.1f} s for data"
        return Cause("data_wait", seen, remedy, share, "measured")
    waited_s, window_s = case.metric("data_wait_s"), case.metric("window_s")
    if not waited_s or not window_s or waited_s < _LEAST_COST * window_s:
        return None
    seen = f"a rank waited {waited_s:,.2f} s of {window_s:,.2f} s for data"
    # A GPU may have had work queued while its host waited.
    return Cause("data_wait", seen, remedy, min(waited_s / window_s, 1), "measured" if case.on_cpu else "at most")


def _badput_share(case: Case, name: str) -> float:
    """Of the time that a goodput run spent in steps that it kept."""
    lost = case.metric("badput_s") or {}
    stepping_s = (case.metric("productive_s") or 0) + lost.get("straggler", 0) + lost.get("data_wait", 0)
    return lost.get(name, 0) / stepping_s if stepping_s else 0


def _low_clocks(case: Case) -> Iterator[Cause]:
    clocks = sorted(filter(None, case.metric("sm_clock_mhz_by_rank") or ()))
    drop = 1 - clocks[0] / median(clocks[1:]) if len(clocks) > 1 else 0
    remedies = {
        Flag.THROTTLED: ("throttling", Flag.THROTTLED.advice),
        Flag.POWER_LIMITED: ("power_limit", "Ask the cluster's owner for the default limit."),
    }
    for flag, (name, remedy) in remedies.items():
        if (seen := case.seen(flag)) and drop >= _LEAST_COST:
            seen += f"; the slowest GPU ran at {clocks[0]:,.0f} MHz, and the others at {median(clocks[1:]):,.0f}"
            yield Cause(name, seen, remedy, drop, "at most")
        elif seen:  # with no faster GPU beside it, the clock that it would have had is unknown
            clock = case.metric("sm_clock_mhz")
            yield Cause(name, seen + (f"; the mean clock was {clock:,.0f} MHz" if clock else ""), remedy)
