"""Turns each test of NVIDIA/nccl-tests in a log into a result of the system benchmark."""

import math
import re
from collections.abc import Sequence
from statistics import median

from harness.config.declared import FABRIC_KEYS, Declared
from harness.config.errors import InputError, suggestion
from harness.config.hardware_names import hardware_named
from harness.config.workloads import BENCH
from harness.metrics.bus import bus_factor
from harness.metrics.readings import Missing, Readings
from harness.results.fabric import MARKED_ALL_REDUCE, MARKED_BYTES, MESSAGE_BYTES, below_marks, limits_algorithms
from harness.results.flags import Flag
from harness.results.importers.draft import begin, warn
from harness.results.importers.nccl_output import ELEMENT_BYTES, MARKERS, Printed, Row, Stage, read_tests
from harness.results.importers.source import Source
from harness.results.record import Result

_COLLECTIVES = {  # ours, by the name of the program
    "alltoall": "all_to_all", "alltoallv": "all_to_all_v", "sendrecv": "send_receive",
    **{name: name for name in ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")},
    **{name: name for name in ("gather", "scatter", "hypercube")},
}  # fmt: skip
_IN_A_NAME = re.compile("|".join(name.replace("_", "") for name in sorted(_COLLECTIVES, key=len, reverse=True)))
_TAKEN = (*FABRIC_KEYS, "gpus", "hardware", "hardware.name", "framework", "version", "provider", "label")
_FACTOR_TOLERANCE = 0.01  # the two rates are printed to two decimals


def read(source: Source, declared: Declared) -> list[Result]:
    if not source.holds(MARKERS) or not (tests := read_tests(source)):
        return []
    if idle := [key for key in declared.settings if key not in _TAKEN]:
        raise InputError(f"{idle[0]} would do nothing: {source.path} is from nccl-tests, which runs no model.")
    if not any(test.rows or test.failure for test in tests):
        raise InputError(f"{source.path} is from nccl-tests, but has no whole row under a line of column names.")
    results = []
    for number, test in enumerate(tests, start=1):
        if test.rows or test.failure:
            results.append(_result(source, test, declared))
        else:
            source.note("left out, since it has no whole row", f"test {number}")
    return results


def _result(source: Source, test: Printed, declared: Declared) -> Result:
    declared = declared.over(_stated(test, declared), str(source.path))
    result = begin(source, "nccl_tests", BENCH, declared, [sorted(test.ranks.items()), test.rows, test.failure])
    result.method |= {"bandwidth_convention": "nccl-tests bus bandwidth, out of place"}
    result.system["ranks"] = [{"rank": rank, "host": line.host, "gpu": line.gpu} for rank, line in test.ranks.items()]
    rates = _rates(source, test, declared, result) if test.rows else {}
    if problem := test.wrong or test.failure:
        result.status, result.error = "failed", problem
        rates = dict.fromkeys(rates, Missing("the values were wrong" if test.wrong else "the test failed"))
    elif test.stage is not Stage.ENDED:
        warn(result, Flag.PARTIAL, "the output ends before the test does. Its whole rows were read.")
    if test.wrong:
        warn(result, Flag.BAD_ARITHMETIC, f"{test.wrong}. A GPU or a link corrupts data: halve the nodes to find it.")
    if len(kinds := sorted({line.gpu for line in test.ranks.values()})) > 1:
        result.flag([(Flag.MIXED_GPUS, f"the ranks have {' and '.join(kinds[:4])}")])
    result.record(rates | _layout(test, declared))
    result.flag(below_marks(result))
    return result


def _stated(test: Printed, declared: Declared) -> dict[str, object]:
    gpus = max(test.ranks, default=-1) + 1
    kinds = {line.gpu for line in test.ranks.values()}
    gpu = kinds.pop() if len(kinds) == 1 else None
    if gpu and declared.get("hardware") and not hardware_named(gpu, declared.config_dir):
        gpu = None  # an early driver says "NVIDIA Graphics Device", which contradicts nothing
    return {
        "framework": "nccl-tests",
        "version": test.version,
        "gpus": gpus or None,
        "hardware": gpu or None,
        # People cut the middle out of a long list of ranks.
        "nodes": len({line.host for line in test.ranks.values()}) if 0 < gpus == len(test.ranks) else None,
    }


def _rates(source: Source, test: Printed, declared: Declared, result: Result) -> Readings:
    """Of one type and operation, the default's if the test ran several. Repeats of a size give their median."""
    kinds = list(dict.fromkeys((row.lead.dtype, row.lead.operation) for row in test.rows))
    kind = ("float", "sum") if ("float", "sum") in kinds else kinds[0]
    rows = [row for row in test.rows if (row.lead.dtype, row.lead.operation) == kind]
    collective = _COLLECTIVES[_program(source, test, rows, declared)]
    repeats: dict[int, list[float]] = {}
    for row in rows:
        repeats.setdefault(row.lead.size_bytes, []).append(row.bus_gb_per_s)
    by_size = {size: median(rates) for size, rates in sorted(repeats.items())}
    size = min(by_size, key=lambda size: abs(math.log(max(size, 1) / MESSAGE_BYTES)))
    result.method |= {"collective": collective, "dtype": kind[0], "message_bytes": size}
    too_low = Missing("there is one rank" if declared.get("gpus") == 1 else "the file rounds it to 0")
    rates: Readings = {f"{collective}_bus_gb_per_s": by_size[size] or too_low}
    if collective == "all_reduce":
        why = _why_not_marked(test, [row for row in rows if row.lead.size_bytes == MARKED_BYTES], declared.get("gpus"))
        rates[MARKED_ALL_REDUCE] = Missing(why) if why else by_size[MARKED_BYTES] or too_low
    return rates | {"bus_gb_per_s_by_size": [[size, rate] for size, rate in by_size.items() if rate] or too_low}


def _why_not_marked(test: Printed, rows: Sequence[Row], gpus: int | None) -> str | None:
    if not rows:
        return "the file has no row of that size: run all_reduce_perf with -e 16G"
    if (rows[0].lead.dtype, rows[0].lead.operation) != ("float", "sum"):
        return "the test did not sum floats"
    if any(line.group for line in test.ranks.values()):
        return "NCCL_TESTS_SPLIT divided the ranks into groups"
    if gpus:
        implied = rows[0].algorithm_gb_per_s * bus_factor("all_reduce", gpus)
        if not math.isclose(rows[0].bus_gb_per_s, implied, rel_tol=_FACTOR_TOLERANCE, abs_tol=0.02):
            return f"its algbw and busbw are not those of one group of {gpus} ranks"
    return None


def _program(source: Source, test: Printed, rows: Sequence[Row], declared: Declared) -> str:
    """Only builds since mid-2025 print their name. The table of an older one often allows a single answer."""
    if (typed := declared.get("collective")) and typed not in _COLLECTIVES:
        raise InputError(f"unknown collective {typed!r}. {suggestion(typed, _COLLECTIVES)}")
    if test.program and test.program not in _COLLECTIVES:
        raise InputError(f"{source.path} is from {test.program}_perf, a test that import does not know.")
    largest = max(rows, key=lambda row: row.lead.size_bytes)
    possible = [test.program] if test.program else _programs_that_print(largest, declared.get("gpus"))
    if typed and typed not in possible:
        raise InputError(f"collective={typed} contradicts {source.path}, which gives {' or '.join(possible)}.")
    in_name = _IN_A_NAME.findall(re.sub(r"[^a-z]", "", source.path.name.lower()))
    by_name = [name for name in possible if name.replace("_", "") in in_name]
    for names in ([typed], possible, [test.mentioned], by_name):
        if len(names) == 1 and names[0] in possible:
            return str(names[0])
    raise InputError(f"{source.path} does not name its test. Add collective=NAME, one of {', '.join(possible)}.")


def _programs_that_print(row: Row, gpus: int | None) -> list[str]:
    """The tests differ in having an operation or a root, in counting a rank's share, and in what they check."""
    if gpus == 1:  # nothing tells them apart
        return list(_COLLECTIVES)
    lead = row.lead
    reduces = lead.operation not in (None, "none")
    in_shares = lead.size_bytes > lead.elements * ELEMENT_BYTES[lead.dtype]
    if lead.root >= 0:
        return ["reduce"] if reduces else ["gather", "scatter"] if in_shares else ["broadcast"]
    not_in_place, both = row.checked == (True, False), row.checked == (True, True)
    if not reduces:
        if not_in_place:
            return ["alltoall"] if in_shares else ["alltoall", "sendrecv"]
        if both and lead.operation == "none":
            return ["all_gather"]
        return ["all_gather", "hypercube"] + ([] if both else ["alltoall", "sendrecv"])
    if in_shares:
        return ["reduce_scatter"]
    if not_in_place:
        return ["sendrecv"]
    if both or row.bus_gb_per_s > 1.2 * row.algorithm_gb_per_s > 0.1:
        return ["all_reduce"]
    return ["all_reduce", "sendrecv"]


def _layout(test: Printed, declared: Declared) -> Readings:
    """What decides the mark. NCCL_DEBUG=INFO puts all of it in the log."""
    nodes, domains, hardware = declared.get("nodes"), declared.get("nvlink_domains"), declared.hardware
    if domains and nodes and domains > nodes:
        raise InputError(f"nvlink_domains={domains} is more than the test's {nodes} nodes.")
    seen = None
    if nodes == 1 or (hardware and not hardware.nvlink_domain) or test.environment.get("NCCL_MNNVL_ENABLE") == "0":
        seen = nodes
    elif test.communicator and test.communicator[0] == declared.get("gpus") and test.communicator[2]:
        seen = test.communicator[1]
    if domains and seen and domains != seen:
        raise InputError(f"nvlink_domains={domains} contradicts the file, which gives {seen}.")
    if (sharp := declared.get("sharp")) not in (None, "true", "false"):
        raise InputError(f"sharp={sharp} must be true or false.")
    collnet = test.environment.get("NCCL_COLLNET_ENABLE")
    asked = sharp == "true" if sharp else collnet == "1" if collnet else Missing("set sharp")
    return {
        "nodes": nodes or Missing("set nodes"),
        "nvlink_domains": domains or seen or Missing("set nvlink_domains"),
        "sharp": asked,
        "algorithms_limited": limits_algorithms(test.environment) or Missing("the file shows no such setting"),
    }
