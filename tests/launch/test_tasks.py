import os
import sys
from pathlib import Path

import pytest

from harness.config.compose import compose_spec
from harness.config.errors import InputError
from harness.config.machine import find_launcher
from harness.launch.environment import first_host, rank_environments
from tests.support.programs import run

H100 = "NVIDIA H100 80GB HBM3"


@pytest.fixture
def task(monkeypatch, tmp_path):
    """The environment of the last of five srun tasks, which are two, one and two to a node."""
    place = {"STEP_NUM_TASKS": 5, "PROCID": 4, "LOCALID": 1, "NODEID": 2, "STEP_TASKS_PER_NODE": "2,1(x1),2"}
    for name, value in (place | {"STEP_NODELIST": "gpu[07-09]"}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))

    def environment(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        spec = compose_spec(["model=tiny", "env.A=1"], here=True)
        return rank_environments(spec, find_launcher(), tmp_path)[4]

    return environment


def test_an_srun_task_takes_its_place_among_the_nodes_gpus(task, gpus):
    gpus(H100, H100)
    wanted = {"RANK": "4", "WORLD_SIZE": "5", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "gpu07"}
    assert wanted.items() <= task().items()


def test_a_task_that_sees_only_its_own_gpu_uses_it_even_when_pyxis_has_set_ranks(task, gpus):
    gpus(H100, H100)
    assert task(CUDA_VISIBLE_DEVICES="1", RANK="4", WORLD_SIZE="5", LOCAL_RANK="1")["LOCAL_RANK"] == "0"


def test_tasks_that_would_share_one_gpu_are_refused(task, gpus):
    gpus(H100)
    with pytest.raises(InputError, match="2 ranks on this node, but it has 1"):
        task(SLURM_GPUS_ON_NODE="1")


@pytest.mark.parametrize(("hosts", "first"), [("a,b[1-2]", "a"), ("r[1-2]n[03,07-09]-ib,x", "r1n03-ib")])
def test_first_host(hosts, first):
    assert first_host(hosts) == first


@pytest.mark.skipif(sys.platform != "linux", reason="it sets CPU affinity")
def test_a_rank_is_bound_to_the_cpus_near_its_gpu_that_the_job_holds(tmp_path):
    last = max(os.sched_getaffinity(0))
    for address, cpus in {"near": f"{last}-{last + 3},9000", "far": "9000-9001"}.items():
        (tmp_path / address).mkdir()
        (tmp_path / address / "local_cpulist").write_text(f"{cpus}\n")
    script = f"""
import os, pathlib
from harness.launch import affinity
affinity.PCI_DEVICES = pathlib.Path({str(tmp_path)!r})
print([affinity.bind_near(name).split()[0] for name in ("absent", "far", "near")], os.sched_getaffinity(0))
"""
    assert run([sys.executable, "-c", script]).stdout == f"['not', 'not', 'bound'] {{{last}}}\n"


@pytest.mark.skipif(not Path("/proc/self/numa_maps").exists(), reason="the kernel has no NUMA")
def test_a_rank_is_bound_to_the_memory_near_its_gpu(tmp_path):
    for address, node in {"unknown": -1, "absent": 1000, "near": 0}.items():
        (tmp_path / address).mkdir()
        (tmp_path / address / "local_cpulist").write_text("0-9000\n")
        (tmp_path / address / "numa_node").write_text(f"{node}\n")
    script = f"""
import pathlib
from harness.launch import affinity
affinity.PCI_DEVICES = pathlib.Path({str(tmp_path)!r})
for name in ("unknown", "absent", "near"):
    print(affinity.bind_near(name), open("/proc/self/numa_maps").readline().split()[1])
"""
    unknown, absent, near = run([sys.executable, "-c", script]).stdout.splitlines()
    assert unknown.endswith("node is unknown default") and "not to the memory of NUMA node 1000" in absent
    if "not permitted" in near:
        pytest.skip("this container forbids a memory policy")
    assert near.endswith("and to the memory of NUMA node 0 bind:0")
