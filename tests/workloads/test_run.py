"""`harness run`, as a user runs it."""

import csv
import json
import os
import pty
import shutil
import subprocess

import pytest
import torch
import transformers
import yaml

from tests.support.programs import HARNESS, ROOT, harness_json, run, torchrun, unavailable
from tests.support.specs import spec
from tests.support.tokenizer import TEXT, save_tokenizer
from tests.support.training import train

SHORT = ["train.steps=4", "train.seq_len=32"]


def test_the_default_run_is_stored_whole_and_can_be_run_again(store, tmp_path):
    result = harness_json("run", "profile.steps=1", "env.NCCL_DEBUG=WARN", "train.seq_len=32")
    metrics, folder = result["metrics"], store / result["id"]
    assert (result["schema"], result["status"], result["basis"], result["flags"][0]) == (1, "ok", "measured", "cpu")
    assert len(metrics["losses"]) == 20 and metrics["losses"][-1] < 0.8 * metrics["losses"][0]
    assert {name for name, value in metrics.items() if value is None} == set(result["missing"]) >= {"power_w", "mfu"}
    assert result["system"]["environment"]["NCCL_DEBUG"] == "WARN"

    assert json.loads((folder / "result.json").read_text()) == result
    assert yaml.safe_load((folder / "config.yaml").read_text()) == result["config"]
    assert "step 20/20" in (folder / "run.log").read_text()
    steps = list(csv.DictReader((folder / "steps.csv").read_text().splitlines()))
    window_s = sum(float(step["time_s"]) for step in steps if step["warmup"] == "0")
    assert metrics["tokens_per_s"] == pytest.approx(17 * 8 * 32 / window_s)
    ranges = {event.get("name") for event in json.loads((folder / "trace.json").read_text())["traceEvents"]}
    assert {"step", "forward", "backward", "optimizer"} <= ranges

    shutil.move(folder / "result.json", tmp_path / "mailed.json")
    again = harness_json("rerun", tmp_path / "mailed.json", "--trust")  # torchtitan 1344
    assert (again["config"], again["metrics"]["losses"]) == (result["config"], metrics["losses"])


@pytest.mark.parametrize("launcher", ["torchrun", "own"])
def test_two_ranks_store_one_result_with_the_losses_of_one_rank(store, launcher):
    arguments = ["run", "model=tiny_moe", *SHORT, "--json"]
    command = torchrun(2, "-m", "harness", *arguments) if launcher == "torchrun" else [*HARNESS, *arguments, "gpus=2"]
    result = json.loads(run(command).stdout)
    alone = train(spec("model=tiny_moe train.seq_len=32"))[:, 0].tolist()
    assert result["metrics"]["losses"] == pytest.approx(alone, abs=1e-4)
    assert [rank["rank"] for rank in result["system"]["ranks"]] == [0, 1]
    assert [path.name for path in store.iterdir()] == [result["id"]]
    assert all(rank["local_work_s"] for rank in json.loads((store / result["id"] / "ranks.json").read_text()))


def test_a_sweep_records_failures_and_goes_on():
    results = harness_json("run", "-m", "train.lr=-1,1e9,1e-3", "train.steps=12", "train.seq_len=16", status=1)
    assert [result["status"] for result in results] == ["failed", "failed", "ok"]
    assert "must be above 0" in results[0]["error"] and "is not finite" in results[1]["error"]
    assert harness_json("list") == results


@pytest.mark.slow
def test_repeats_on_a_terminal_draw_a_bar_and_give_the_spread():
    controller, terminal = pty.openpty()
    command, environment = [*HARNESS, "run", *SHORT, "repeats=2"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, cwd=ROOT) as process:
        os.close(terminal)
        shown = subprocess.run(["cat"], stdin=controller, capture_output=True).stdout.decode()
        assert "2 repeats from" in process.stdout.read().decode()
    os.close(controller)
    assert "━" in shown and "step 4/4" in shown


def assert_first_loss_is_transformers(source, tokenizer_ids, text_path):
    overrides = ["train.steps=2", "train.seq_len=32", "train.global_batch=2"]
    result = harness_json("run", "model=hf", f"model.source={source}", f"data.path={text_path}", *overrides)
    windows = torch.tensor(tokenizer_ids).unfold(0, 33, 32)[:2]
    peer = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    assert result["metrics"]["losses"][0] == pytest.approx(peer(windows, labels=windows).loss.item(), abs=1e-4)


def test_a_local_checkpoint_trains_on_text(tmp_path):
    tokenizer = save_tokenizer(tmp_path / "my model")
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=300, initializer_range=0.2, **shape)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "my model")
    (tmp_path / "café (1).txt").write_text(TEXT)
    assert_first_loss_is_transformers(tmp_path / "my model", tokenizer.encode(TEXT).ids, tmp_path / "café (1).txt")


@pytest.mark.slow
def test_a_model_from_the_hub_trains_on_text():
    source, text = "HuggingFaceTB/SmolLM2-135M-Instruct", ROOT / "README.md"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    except OSError as error:
        unavailable(f"{source} cannot be downloaded: {error}")
    assert_first_loss_is_transformers(source, tokenizer(text.read_text())["input_ids"], text)
