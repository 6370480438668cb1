import json
import sys

from tests.support.programs import run


def test_the_fp8_row_keeps_its_counts_and_the_bytes_are_those_worked_out_by_hand(tmp_path):
    done = run(
        [sys.executable, "scripts/bench_counts.py", "llama_8b_fp8", "--ours", "--json", tmp_path / "counts.json"]
    )
    assert "no speeds" in done.stdout
    row = json.loads((tmp_path / "counts.json").read_text())["rows"]["llama_8b_fp8"]
    ours, plain = row["sides"]["ours"], row["sides"]["ours, plain step"]
    assert [check["verdict"] for check in row["checks"]] == ["met", "met"]
    assert ours["peak_memory_bytes"] < 0.95 * 53.06 * 2**30  # torchtitan's
    assert all(ours[figure] < plain[figure] for figure in ("launches", "non_gemm_bytes", "peak_memory_bytes"))

    passes, tokens, layers, table, in_blocks = 4, 8192, 8, 128256 * 4096, 8 * 4096 * (6144 + 4096 + 3 * 14336)
    by_hand = {
        "update_block": 28 * (in_blocks + 2 * table) + 2 * table,  # only the head has a bf16 copy
        "add_block": 10 * in_blocks * (passes - 1),
        "cross_entropy_row": 2 * 2 * passes * tokens * 128256,
        "aten::addmm": (8 * 4 * passes - 4) * table + 2 * passes * tokens * (128256 + 4096),
    }
    for kernel, moved in by_hand.items():
        assert abs(ours["kernels"][kernel]["bytes"] / moved - 1) < 1e-3, kernel
    assert ours["kernels"]["aten::_scaled_mm"]["launches"] == 3 * 4 * layers * passes
    assert ours["kernels"]["aten::_scaled_mm"]["gemm"] and not ours["kernels"]["add_block"]["gemm"]
