import bench_counts
import pytest
import torch
import torch.nn.functional as F
from peers import traffic

from harness.precision.gradient_sum import GradientSum, sum_gradient

A, B, ROWS = torch.ones(8, 16), torch.ones(16, 4), torch.tensor([1, 3])


@pytest.mark.parametrize(
    ("work", "gemm", "other"),
    [
        (lambda: A @ B, 4 * (128 + 64 + 32), 0),
        (lambda: (A.T, A[:2], A.view(-1), torch.empty_like(A)), 0, 0),
        (lambda: A.bfloat16(), 0, 6 * 128),
        (lambda: A[:4].mul_(A[0].expand(4, 16)), 0, 4 * (64 + 16 + 64)),
        (lambda: torch.zeros_like(A).copy_(A), 0, 4 * 3 * 128),
        (lambda: F.embedding(ROWS, A), 0, 4 * 2 * 32 + 16),
        (lambda: sum_gradient((each := GradientSum(torch.empty(8, 16))).handle, A) is each, 0, 4 * 2 * 128),
    ],
)
def test_an_element_counts_once_for_a_read_and_once_for_a_write(work, gemm, other):
    with traffic.Traffic("cpu", launches=int) as counted:
        work()
    assert (counted.gemm_bytes, counted.other_bytes) == (gemm, other)


def test_a_peer_that_was_not_counted_meets_no_target():
    ours = {"launches": 2001, "non_gemm_bytes": 380e9, "peak_memory_bytes": 50}
    titan = {"non_gemm_bytes": None, "peak_memory_bytes": 52}
    sides = {"ours": ours, "torchtitan": titan, "torchtitan, auto_filter": "No module named 'torchao'"}
    checks = bench_counts.judge(bench_counts.COUNTED_ROWS["llama_8b_fp8"], sides)
    assert [each["verdict"] for each in checks] == ["MISSED", "met", "not counted", "MISSED"]
