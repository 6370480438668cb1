"""What a job needs of the machine's libraries."""

import os
import subprocess

import pytest
import torch

from harness.config import needs, support
from harness.config.errors import InputError
from harness.config.needs import NEEDS, Found, check_needs, find_libraries, te_load_advice
from harness.measure import checkup
from tests.support.programs import require_program
from tests.support.specs import spec

FLAGSHIP = "recipe=qwen3_30b_a3b_pretrain_8gpu_gb300_fp8mx"
UNASKED = f"{FLAGSHIP} env.NVTE_CUTEDSL_FUSED_GROUPED_MLP=0"
ATTENTION = "backend=megatron hardware=gb300 gpus=1 megatron.fp8_dot_product_attention=true"
ABSENT = Found(error="No module named 'x'")
SOUND = {need.library: Found("99.0") for need in NEEDS.values()}


@pytest.fixture
def libraries(monkeypatch):
    found = dict(SOUND)
    monkeypatch.setattr(needs, "_probe", lambda names, env: {name: found[name] for name in names})
    return found


@pytest.mark.parametrize(
    ("job", "found", "said"),
    [
        (FLAGSHIP, {"cudnn": Found("9.19.0")}, r"cuDNN 9.21 or later \(not 9.23.0 or 9.23.1\), but 9.19.0 is here"),
        (FLAGSHIP, {"cudnn": Found("9.23.1")}, "but 9.23.1 is here"),
        (FLAGSHIP, {"cudnn": Found("9.21.0")}, None),
        (FLAGSHIP, {"cudnn": Found("9.23.2"), "cublas": Found("13.1.0"), "deepep": ABSENT}, None),
        (f"{FLAGSHIP} megatron.fp8_dot_product_attention=false", {"cudnn": Found("9.19.0")}, None),
        (f"{FLAGSHIP} env.NVTE_DPA_FP8_RECIPE=Float8CurrentScaling", {"cudnn": Found("9.19.0")}, None),
        (f"{ATTENTION} precision=fp8cs", {"cudnn": Found("9.13.1")}, "cuDNN 9.14"),
        (f"{ATTENTION} precision=fp8ds", {"cudnn": Found("9.13.1")}, None),
        (f"{ATTENTION} precision=fp8ds env.NVTE_ALLOW_NONDETERMINISTIC_ALGO=0", {"cudnn": Found("9.17.0")}, "9.18"),
        (FLAGSHIP, {"hybridep": ABSENT}, "hybrid-ep branch, but none loads here .*=alltoall"),
        (FLAGSHIP, {"cudnn_frontend": Found("1.18.0", "no kernel")}, "frontend 1.23 or later, but 1.18.0 is here"),
        (FLAGSHIP, {"cute_dsl": ABSENT, "cudnn": Found("9.19.0")}, "MXFP8 attention.* Also, .*nvidia-cutlass-dsl"),
        (UNASKED, {"cute_dsl": ABSENT, "cublas": Found("13.1.0")}, "cuBLAS 13.3 or later, but 13.1.0 is here"),
        (UNASKED, {"cute_dsl": ABSENT, "cublas": Found("13.3.0")}, None),
        (UNASKED, {"cublas": Found("13.1.0")}, None),
        (f"{FLAGSHIP} precision=fp8cs", {"cublas": Found("13.1.0")}, "cuBLAS 13.3"),
        (f"{FLAGSHIP} megatron.cuda_graph_impl=none", {"cute_dsl": ABSENT, "cublas": Found("13.1.0")}, None),
        ("recipe=llama3_8b_pretrain_8gpu_h100_bf16", dict.fromkeys(SOUND, ABSENT), None),
    ],
)
def test_a_job_is_refused_only_for_what_it_needs(libraries, job, found, said):
    libraries |= found
    if said is None:
        check_needs(spec(job))
    else:
        with pytest.raises(InputError, match=said):
            check_needs(spec(job))


def test_the_check_of_what_is_installed_asks_for_deep_ep_unless_it_is_stood_in_for(libraries, monkeypatch):
    libraries["hybridep"] = ABSENT
    monkeypatch.setattr(support, "has_compiled_te", lambda: True)
    monkeypatch.setattr(support, "installed_version", {"megatron-core": "0.21.0", "transformer-engine": "2.21.0"}.get)
    support.check_installed(spec(FLAGSHIP), standing_in=["deep_ep"])
    with pytest.raises(InputError, match="hybrid-ep"):
        support.check_installed(spec(FLAGSHIP))


def test_an_fla_without_the_module_that_megatron_imports_is_refused(tmp_path, monkeypatch):
    for path, text in {"fla/__init__.py": "", "fla_core-0.6.2.dist-info/METADATA": "Version: 0.6.2"}.items():
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(InputError, match=r"below 0.6, but 0.6.2 does not load \(No module .*fla-core==0.5.2"):
        check_needs(spec("backend=megatron model=tiny_next hardware=h100 gpus=1"))


@pytest.mark.skipif(bool(torch.version.cuda), reason="this torch needs the real cuDNN")
def test_the_version_is_that_of_the_library_that_loads_and_a_crash_spoils_no_other_answer(tmp_path):
    compile_it = [require_program("gcc"), "-shared", "-xc", "-", "-o", tmp_path / "libcudnn.so.9"]
    subprocess.run(compile_it, input=b"long cudnnGetVersion(void) { return 92301; }", check=True)
    (tmp_path / "deep_ep.py").write_text("import os; os._exit(9)")
    env = os.environ | dict.fromkeys(("LD_LIBRARY_PATH", "PYTHONPATH"), str(tmp_path))
    found = find_libraries([NEEDS["hybridep"], NEEDS["mxfp8_attention"]], env)
    assert found["cudnn"] == Found("9.23.1") and "status 9" in found["hybridep"].error


def test_doctor_reads_the_same_table(libraries):
    libraries["cudnn"] = Found("9.19.0")
    checks = {check.name: check for check in checkup._needs()}
    assert [name for name, check in checks.items() if not check.ok] == ["MXFP8 attention"]
    assert checks["FP8 attention"].detail == "cuDNN: 9.19.0" and "needs cuDNN 9.21" in checks["MXFP8 attention"].detail


def test_a_cublas_too_old_for_transformer_engine_has_a_way_out(libraries):
    libraries["cublas"] = Found("13.1.0")
    advice = te_load_advice("libtransformer_engine.so: undefined symbol: cublasLtGroupedMatrixLayoutInit_internal")
    assert "13.1.0" in advice and "pip install -U nvidia-cublas" in advice
    assert te_load_advice("libcuda.so.1: cannot open shared object file") is None
