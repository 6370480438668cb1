"""The logs have the columns that nccl-tests' source prints, and made-up rates."""

import pytest

from harness.cli.describe_bench import bench_lines
from harness.config.errors import InputError
from harness.results.export import to_csv, to_json
from harness.results.fabric import fabric_marks, why_unmarked
from tests.support.importing import read

GIB, H100, GB300 = 2**30, "NVIDIA H100 80GB HBM3", "NVIDIA GB300"
LARGE = "all_reduce_16gib_bus_gb_per_s"
COLUMNS = "size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
# From each test's source: its operation, its root, whether it counts a rank's share, and its factor on 8 ranks.
TESTS = {
    "all_reduce": ("sum", -1, False, 1.75), "all_gather": ("none", -1, True, 0.875),
    "reduce_scatter": ("sum", -1, True, 0.875), "alltoall": ("none", -1, True, 0.875),
    "sendrecv": ("sum", -1, False, 1), "broadcast": ("none", 0, False, 1), "reduce": ("sum", 0, False, 1),
    "gather": ("none", 0, True, 0.875), "scatter": ("none", 0, True, 0.875), "hypercube": ("", -1, True, 1),
}  # fmt: skip


def log(rate=470.0, test="all_reduce", nodes=1, per_node=8, gpu=H100, named=False, wrong="0", debug=""):
    gpus = nodes * per_node
    operation, root, in_shares, factor = TESTS[test]
    factor = 2 * (gpus - 1) / gpus if test == "all_reduce" else factor
    lines = [f"# Collective test starting: {test}_perf"] * named
    lines += ["# nThread 1 nGpus 1 minBytes 8 maxBytes 17179869184 step: 2(factor)", "#", "# Using devices"]
    for rank in range(gpus):
        lines.append(f"#  Rank {rank:2} Group  0 Pid {900 + rank:6} on node{rank // per_node} device  0 [0x19] {gpu}")
    lines += [debug, f"#  {COLUMNS}", "#  (B) (elements) (us) (GB/s) (GB/s) (us) (GB/s) (GB/s)"]
    for size, bus in ((1024, 0.05), (GIB, rate - 30), (16 * GIB, rate)):
        figures = f"  {size * factor / bus / 1e3:7.0f}  {bus / factor:6.2f}  {bus:6.2f}  "
        count, in_place = size // 4 // (gpus if in_shares else 1), "N/A" if test in ("alltoall", "sendrecv") else wrong
        lines.append(f"{size:12}  {count:12}     float  {operation:>6}  {root:6}{figures}{wrong}{figures}{in_place}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 303.3", "#", ""])


def verdicts(result):
    return [(mark.scope, mark.minimum, mark.failed) for mark in fabric_marks(result)]


def test_a_slow_node_is_flagged_and_a_sound_one_is_not(tmp_path):
    sound, slow = read(tmp_path, log(470) + log(365))
    assert (sound.workload, sound.basis, sound.setting("hardware"), sound.setting("gpus")) == (
        "bench",
        "imported",
        "h100",
        8,
    )
    assert (sound.metrics["all_reduce_bus_gb_per_s"], sound.metrics[LARGE], sound.flags) == (440, 470, [])
    assert sound.metrics["bus_gb_per_s_by_size"] == [[1024, 0.05], [GIB, 440], [16 * GIB, 470]]
    assert verdicts(slow) == [("one node", 460, True)] and slow.flags == ["below_mark"]
    assert dict(bench_lines(slow))["mark"].startswith("FAIL: all-reduce of 16 GiB at 365.0 GB/s; published minimum 460")


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("test", TESTS)
def test_each_collective_is_told_by_its_name_or_its_columns(tmp_path, test, named):
    content, overrides = log(test=test, named=named), []
    if not named and test in ("gather", "scatter", "hypercube"):
        with pytest.raises(InputError, match=f"Add collective=NAME, one of .*{test}"):
            read(tmp_path, content)
        assert read(tmp_path, f"+ srun ./build/{test}_perf -b 8\n{content}")[0].method["collective"] == test
        overrides = [f"collective={test}"]
    (result,) = read(tmp_path, content, *overrides)
    name = {"alltoall": "all_to_all", "sendrecv": "send_receive"}.get(test, test)
    assert result.metrics[f"{name}_bus_gb_per_s"] == 440 and bool(fabric_marks(result)) == (test == "all_reduce")
    assert "440 GB/s" in str(list(bench_lines(result)))


INFO = "node0:41:41 [0] NCCL INFO"
RESPELLED = {
    "srun": lambda text: "".join(f" 0: {line}\n 3: {INFO} Connected all rings\n" for line in text.splitlines()),
    "mpirun": lambda text: "".join(f"[1,0]<stdout>:{line}\n" for line in text.splitlines()).replace(
        " -1 ", f" -1[1,5]<stdout>:{INFO} Connected all trees\n[1,0]<stdout>: "
    ),
    "kubectl": lambda text: "".join(f"2026-02-16T10:00:04.000Z {line}\r\n" for line in text.splitlines()),
    "split row": lambda text: text.replace(" -1 ", f" -1{INFO} Launch mode Parallel\n "),
    "error column": lambda text: text.replace("#wrong", "error").replace(" root", "").replace(" -1 ", " ")
    .replace("  0  ", "  2e-07  ").replace("  0\n", "  1e-07\n").replace("Group  0 ", ""),
    "unchecked": lambda text: log(wrong="N/A"),
    "timestamps": lambda text: text.replace("#wrong\n", "#wrong timestamp\n")
    .replace("  0\n", "  0 2026-01-05 10:00:01\n"),
    "per iteration": lambda text: log(wrong="0  11.0  12.5  12.4  0.31")
    .replace("#wrong", "#wrong i_min i_max i_p99 i_cv%"),
}  # fmt: skip


@pytest.mark.parametrize("how", RESPELLED)
def test_other_layouts_and_launchers_give_the_same_figures(tmp_path, how):
    (plain,), (other,) = read(tmp_path, log()), read(tmp_path, RESPELLED[how](log()))
    assert (other.metrics, other.config, other.status, other.flags) == (plain.metrics, plain.config, "ok", [])


def test_tests_that_ran_at_once_are_parted_by_their_labels_or_refused(tmp_path):
    pairs = list(zip(log(470).splitlines(), log(200).splitlines(), strict=True))
    results = read(tmp_path, "".join(f"0: {one}\n1: {other}\n" for one, other in pairs))
    assert [result.metrics[LARGE] for result in results] == [470, 200]
    with pytest.raises(InputError, match="mixes the lines of several tests"):
        read(tmp_path, "".join(f"{one}\n{other}\n" for one, other in pairs))


@pytest.mark.parametrize(
    ("content", "error", "flags"),
    [
        (log(wrong="1.2e+06"), "wrong values at 1,024 bytes", ["bad_arithmetic"]),
        (log().replace("0 OK", "3 FAILED"), "out of bounds", ["bad_arithmetic"]),
        (log().partition("# Out")[0] + "node0: Test NCCL failure common.cu:401 'remote error'\n", "remote error", []),
    ],
)
def test_a_failed_test_has_no_rate(tmp_path, content, error, flags):
    (result,) = read(tmp_path, content)
    assert (result.status, result.flags, result.metrics[LARGE], verdicts(result)) == ("failed", flags, None, [])
    assert error in result.error


def test_a_file_cut_anywhere_never_gives_another_rate(tmp_path):
    content, found = log(), set()
    for end in range(content.index(" 17179869184  "), content.index("# Out")):
        (result,) = read(tmp_path, content[:end], warnings=[])
        found.add(result.metrics[LARGE])
        assert result.flags == ["partial"]
    assert found == {None, 470}
    with pytest.raises(InputError, match="has no whole row"):
        read(tmp_path, content.partition("(B)")[0])


IN_A_RACK = f"{INFO} comm 0x5a rank 0 nRanks 16 nNodes 1 localRanks 16 localRank 0 MNNVL 1"
SET = INFO + " NCCL_{} set by environment to {}."
RACK, FOUR_NODES = {"nodes": 4, "per_node": 4, "gpu": GB300}, {"nodes": 4}


@pytest.mark.parametrize(
    ("layout", "overrides", "expected"),
    [
        (RACK, "", "unknown whether the nodes share"),
        (RACK, "nvlink_domains=1", [("in a rack", 800, True)]),
        (RACK, "nvlink_domains=2", "crosses both"),
        (RACK | {"debug": IN_A_RACK}, "", [("in a rack", 800, True)]),
        (RACK | {"debug": SET.format("MNNVL_ENABLE", 0)}, "", [("over the network", 180, False)]),
        (FOUR_NODES, "", "needs SHARP"),
        (FOUR_NODES, "sharp=true", [("over the network", 400, True)]),
        (FOUR_NODES | {"debug": SET.format("COLLNET_ENABLE", 1)}, "", [("over the network", 400, True)]),
        ({"nodes": 2, "debug": SET.format("ALGO", "Ring")}, "", "own choice of algorithm"),
        ({"per_node": 4}, "", "whole nodes of 8 GPUs"),
        ({"gpu": "NVIDIA H100 PCIe"}, "", "no mark is published for h100_pcie"),
    ],
)  # fmt: skip
def test_the_layout_chooses_the_mark(tmp_path, layout, overrides, expected):
    (result,) = read(tmp_path, log(360, **layout), *overrides.split())
    assert verdicts(result) == expected or (not verdicts(result) and expected in why_unmarked(result))


@pytest.mark.parametrize(
    "content",
    [
        log(100).replace(" 17179869184    4294967296", "  8589934592    2147483648"),
        log(100).replace("float", "int32"),
        log(100).replace("Rank  7 Group  0", "Rank  7 Group  1"),
        log(100, nodes=2).replace("node1 device", "cut out"),
    ],
    ids=["8 GiB", "integers", "split", "a node's ranks are missing"],
)
def test_other_work_is_not_marked(tmp_path, content):
    (result,) = read(tmp_path, content)
    assert (result.metrics["all_reduce_bus_gb_per_s"], result.metrics[LARGE], result.flags) == (70, None, [])


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("gpus=16", "contradicts"), ("hardware=gb300", "contradicts"), ("collective=reduce", "contradicts"),
        ("collective=allreduce", "Did you mean"), ("model=tiny", "would do nothing"), ("sharp=1", "true or false"),
        ("nvlink_domains=2", "more than"),
    ],
)  # fmt: skip
def test_a_wrong_override_is_refused(tmp_path, override, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, log(), override)


@pytest.mark.parametrize("export", [to_json, to_csv])
def test_the_marks_survive_an_export(tmp_path, export):
    (result,) = read(tmp_path, log(360, nodes=4), "sharp=true")
    (back,) = read(tmp_path, export([result]))
    assert fabric_marks(back) == fabric_marks(result) != [] and back.flags == ["below_mark"]
    assert dict(bench_lines(back))["mark"] == dict(bench_lines(result))["mark"]
