"""What a rehearsal chooses, refuses and stores. tests/null_gpu runs real ones."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.cli.main import main
from harness.config.compose import compose_jobs
from harness.config.rehearsal import Rehearsal
from harness.config.spec import BudgetSpec
from harness.estimate.in_flight import peak_in_flight
from harness.explorer.document import build_document
from harness.precision.grouped import even_counts
from harness.results.compare import compare
from harness.results.record import Result
from harness.results.store import Store
from harness.results.table import summary_rows
from harness.session.rehearsal.record import record_rehearsal
from harness.workloads.rehearsal.casting import chosen_micro_batches, chosen_ranks
from tests.support.specs import result, spec

FLAGSHIP = "recipe=qwen3_235b_a22b_pretrain_256gpu_gb300_fp8mx"


def test_the_gpu_is_an_h100_even_where_another_is_installed(gpus):
    gpus("NVIDIA B200", capability=100)
    (job,) = compose_jobs(["hardware.memory_gb=40"], here=False, rehearsing=True)
    assert (job.spec.hardware.name, job.spec.hardware.memory_gb, job.spec.model.name) == ("h100", 40, "llama32_1b")
    assert "rehearse" not in job.config


def test_the_first_last_and_fullest_stages_are_rehearsed():
    assert chosen_ranks(spec("hardware=h100 gpus=8"), Rehearsal()) == [0]
    lopsided = "backend=megatron hardware=h100 model=llama31_8b gpus=8 parallel.pp=4 parallel.split=Et|t|t*29|tL"
    assert chosen_ranks(spec(lopsided), Rehearsal()) == [0, 4, 6]
    assert chosen_ranks(spec(lopsided), Rehearsal(ranks=("7", "3", "3"))) == [3, 7]


@given(st.sampled_from([1, 2, 4, 8]), st.sampled_from([1, 2, 4]), st.lists(st.integers(1, 9), min_size=4, max_size=4))
def test_the_fewest_micro_batches_hold_as_much_in_flight_as_the_jobs(pp, vp, sizes):
    vp = vp if pp > 1 else 1
    layout = f"gpus={pp} parallel.pp={pp} parallel.vp={vp} train.global_batch=64"
    few = chosen_micro_batches(spec(f"backend=megatron hardware=gb300 model=llama31_8b {layout}"), Rehearsal())
    assert few <= max(2 * pp, 2)
    for rank in range(pp):
        assert peak_in_flight(sizes[:vp], rank, pp, few, pp) == peak_in_flight(sizes[:vp], rank, pp, 64, pp)


@given(st.integers(0, 10_000), st.integers(1, 512))
def test_even_routing_loses_no_token(total, experts):
    counts = even_counts(total, experts)
    assert sum(counts) == total and max(counts) - min(counts) <= 1


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("rehearse gpus=2 rehearse.ranks=[2]", "no rank of this job, which has 0 to 1"),
        ("rehearse rehearse.ranks=[last]", "'last' is no rank"),
        (f"rehearse {FLAGSHIP} rehearse.micro_batches=10", "a multiple of 4, from 8 to the job's 64"),
        ("rehearse workload=inference rehearse.micro_batches=2", "is for training"),
        ("rehearse backend=megatron gpus=4 parallel.pp=4 rehearse.micro_batches=2", "from 4 to the job's 8"),
        (f"rehearse {FLAGSHIP} env.LD_PRELOAD=x.so", "export it in the shell"),
        ("rehearse backend=megatron model=tiny_moe megatron.moe_token_dispatcher_type=allgather", "=alltoall"),
        ("rehearse device=cpu", "use `harness run`"),
        (f"rehearse {FLAGSHIP} smoke=true", "smoke=true is for `harness run`"),
        ("rehearse cluster=nvl72", "It is for `harness submit`"),
        ("rehearse infer.endpoint=http://127.0.0.1:1/v1", "benchmark it with `harness run`"),
        ("run rehearse.ranks=[0]", "It is for `harness rehearse`"),
    ],
)
def test_refusals(words, said, capsys, store):
    assert main(words.split()) == 2
    assert said in capsys.readouterr().err and not store.exists()


@pytest.mark.skipif(torch.version.cuda is not None, reason="this torch is a CUDA build")
def test_a_cpu_only_torch_is_told_what_to_install(capsys, store):
    assert main(["rehearse"]) == 2
    assert "torch's CUDA build" in capsys.readouterr().err and not store.exists()


def test_a_rehearsal_never_passes_for_a_measurement(store):
    job = spec("hardware=h100")
    rehearsed = Result.begin(job.to_dict())
    record_rehearsal(rehearsed, job, [{"rank": 0, "peak_memory_bytes": 2**34, "launches_per_step": 9}], {}, 0)
    measured = result("hardware=h100", tokens_per_s=1e4, tokens_per_s_per_gpu=1e4, peak_memory_bytes=2**35)

    comparison = compare(measured, rehearsed)
    assert comparison.changes == {} and "is a rehearsal" in comparison.figures["memory_ratio"].reason
    heading, *rows = summary_rows([measured, rehearsed])
    assert [row[heading.index("basis")] for row in rows] == ["measured", "rehearsed"]
    page = build_document([measured, rehearsed], Store(str(store)), BudgetSpec())
    assert page["skipped"] == [] and {run["id"]: run["basis"] for run in page["runs"]}[rehearsed.id] == "rehearsed"
    assert {point["run"] for point in page["training"]} & {measured.id, rehearsed.id} == {measured.id}
