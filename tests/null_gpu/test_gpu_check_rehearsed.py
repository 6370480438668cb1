import json
import sys
import tarfile

from tests.support.on_null_gpu import environment
from tests.support.programs import HARNESS, run

CHECK = [sys.executable, "scripts/gpu_check.py"]


def test_a_rehearsal_runs_the_cases_and_passes_none(tmp_path):
    done = run([*CHECK, "--rehearse", "--out", tmp_path, "--cores", "1", "--only", "profile", "update", "torch_nvfp4"])
    assert "2 rehearsed, 0 failed, 1 skipped" in done.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    profile, update = report["cases"]["profile"], report["cases"]["update"]
    assert report["mode"] == "rehearsed" and (profile["shared"], update["shared"]) == (True, False)
    assert update["figures"] == {} and "the update's values" in update["not_judged"]
    with tarfile.open(tmp_path / "results.tar.gz") as archive:
        (stored,) = (json.load(archive.extractfile(name)) for name in archive.getnames() if "result.json" in name)
    assert stored["basis"] == "rehearsed"
    assert "another machine or mode" in run([*CHECK, "--cpu", "--out", tmp_path], status=2).stderr


def test_the_system_benchmark_runs_on_several_ranks(tmp_path):
    assert "1 rehearsed, 0 failed" in run([*CHECK, "--rehearse", "--out", tmp_path, "--only", "bench"]).stdout


def test_a_goodput_job_takes_its_course_on_several_ranks():
    job = "workload=goodput model=tiny gpus=2 train.steps=4 train.warmup=1 train.compile=false recovery.max_restarts=0"
    result = json.loads(run([*HARNESS, "run", "--json", *job.split()], env=environment("h100", gpus=2)).stdout)
    assert (result["status"], result["basis"]) == ("ok", "rehearsed")


def test_megatron_lm_parses_its_command_line_into_our_model_config():
    """megatron-core 0.21 ships Megatron-LM's parser, though not pretrain_gpt.py."""
    program = """
import argparse, sys
sys.path.insert(0, "scripts")
from harness.backends.megatron import load_megatron
load_megatron(on_gpu=True)
from megatron.training import argument_utils, arguments
from harness.backends.megatron.configs import build_configs
from harness.config.compose import compose_spec
from peers.megatron_flags import command_line, differences
from peers.rows import ROWS

for row in ("megatron_fp8", "megatron_moe"):
    spec = compose_spec(ROWS[row].overrides.split())
    ours = build_configs(spec, with_te=True)
    flags = command_line(spec, ours, arguments.add_megatron_arguments(argparse.ArgumentParser()))
    for extra, unequal in (([], set()), (["--no-rope-fusion"], {"apply_rope_fusion"})):
        sys.argv[1:] = flags + extra
        parsed = arguments.validate_args(arguments.parse_args())
        found = differences((ours.model,), (argument_utils.core_transformer_config_from_args(parsed),))
        assert found.keys() == unequal, found
"""
    run([sys.executable, "-c", program], env=environment("h100"))
