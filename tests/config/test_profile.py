import pytest

from harness.config.errors import InputError
from tests.support.specs import spec

JOB = "hardware=h100 gpus=16 model=llama31_8b backend=megatron parallel.pp=4 profile.steps=2"


@pytest.mark.parametrize(
    ("typed", "ranks"),
    [
        ("null", (0, 4, 8, 12)),
        ("3", (3,)),
        ("[9,1,1]", (1, 9)),
        ("0,13-15", (0, 13, 14, 15)),
        ("all", tuple(range(16))),
    ],
)
def test_the_profiled_ranks_are_those_named_or_the_first_of_each_stage(typed, ranks):
    assert spec(f"{JOB} profile.ranks={typed}").profiled_ranks == ranks


@pytest.mark.parametrize(
    ("words", "said"),
    [
        *((f"{JOB} profile.ranks={typed}", "no rank of this job") for typed in ("16", "-1", "5-2", "first", "1.5")),
        ("gpus=2 profile.ranks=1", "needs something to record"),
        ("profile.memory=true", "needs a GPU's allocator"),
        ("hardware=h100 profile.memory=true train.warmup=0", "needs train.warmup above 0"),
        ("hardware=h100 profile.memory=true workload=goodput", "Use workload=pretrain"),
    ],
)
def test_a_profile_that_cannot_be_taken_is_refused(words, said):
    with pytest.raises(InputError, match=said):
        spec(words)
