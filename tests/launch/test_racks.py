import types

import pytest
import torch

from harness.config.errors import InputError
from harness.config.megatron import hybridep_domain_ranks
from harness.launch.environment import RENDEZVOUS_FILE
from harness.launch.racks import check_cliques
from harness.workloads import rank
from harness.workloads.group import Group
from tests.support.specs import spec

LARGE = "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx"
A, B, NO_FABRIC = "abab.1", "abab.2", "00000000-0000-0000-0000-000000000000"
GPU = types.SimpleNamespace(torch=torch.device("cuda", 1), collectives="nccl", uuid=None, name="GB300")


def placed(cliques):
    return [{"host": f"n{index // 4}", "nvlink_clique": clique} for index, clique in enumerate(cliques)]


@pytest.mark.parametrize(
    ("overrides", "ranks"),
    [
        (LARGE, 32),
        (f"{LARGE} env.NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN=16", 16),
        (f"{LARGE} gpus=512 parallel.ep=128", 64),
        ("recipe=qwen3_30b_a3b_pretrain_16gpu_h100_bf16", 8),
        ("recipe=qwen3_30b_a3b_pretrain_8gpu_gb300_bf16 megatron.moe_token_dispatcher_type=alltoall", None),
    ],
)
def test_the_ranks_that_must_share_nvlink_are_those_that_hybridep_is_told(overrides, ranks):
    assert hybridep_domain_ranks(spec(overrides)) == ranks


def test_only_a_group_that_is_known_to_span_two_cliques_fails():
    check_cliques(placed([A] * 8 + [B] * 8), 8)
    check_cliques(placed([A, None, f"{NO_FABRIC}.0", f"{NO_FABRIC}.1"]), 4)
    with pytest.raises(InputError, match=f"ranks 8 to 15 .* n2 is in clique {A} and n3 is in clique {B}"):
        check_cliques(placed([A] * 12 + [None, B, B, B]), 8)


@pytest.fixture
def join(monkeypatch, tmp_path):
    """Joins as rank 1, beside ranks in those cliques. Gives the device that NCCL was bound to."""
    for name, value in {"RANK": 1, "LOCAL_RANK": 1, "WORLD_SIZE": 256, RENDEZVOUS_FILE: tmp_path / "meet"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(rank, "open_device", lambda *_: GPU)

    def call(overrides, cliques=()):
        started, group = {}, Group(print)
        monkeypatch.setattr("torch.distributed.init_process_group", lambda _, **options: started.update(options))
        monkeypatch.setattr(group, "gather", lambda _: placed(cliques))
        rank.join_job(spec(overrides), group, channel=None)
        return started["device_id"]

    return call


def test_a_job_fails_as_it_joins_when_a_rack_ends_inside_an_expert_group(join):
    join(LARGE, [f"abab.{index // 64}" for index in range(256)])
    with pytest.raises(InputError, match="ranks 64 to 95"):
        join(LARGE, [f"abab.{index // 72}" for index in range(256)])


def test_only_megatron_leaves_nccl_unbound(join):
    assert (join(LARGE), join("hardware=h100 model=tiny gpus=2")) == (None, GPU.torch)
