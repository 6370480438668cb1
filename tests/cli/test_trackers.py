"""`harness export` into the real local stores of TensorBoard, Weights & Biases and MLflow."""

import importlib.util
import json
import os
import struct
import sys

import pytest

from harness.results.store import Store
from tests.support.made_up_runs import served, trained
from tests.support.programs import TELEMETRY_OFF, unavailable

SECRET, LABEL = "hf_" + "s" * 34, "<b>é</b> *'night'*"
NAME = "run-00000 (measured, cpu, emulated)"
LOSSES = {1: 3.0, 3: 1.5}


@pytest.fixture(autouse=True)
def runs(store, tmp_path, monkeypatch):
    for name in {name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))} - TELEMETRY_OFF.keys():
        monkeypatch.delenv(name)
    folders = {f"WANDB_{name}_DIR": str(tmp_path / "home") for name in ("CONFIG", "CACHE", "DATA")}
    for name, value in (folders | {"WANDB_MODE": "offline"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    training = trained(0, flags=["cpu", "emulated"], label=LABEL, env__HF_TOKEN="a password")
    training.metrics |= {"losses": [3.0, None, 1.5], "power_w": None}
    serving = served(1, label=f"key {SECRET}")
    serving.status = "failed"
    for result in (training, serving):
        Store().create(result.id).publish(result)


def from_tensorboard(folder):
    from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
    from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data
    from tensorboard.util.tensor_util import make_ndarray

    events = EventMultiplexer().AddRunsFromDirectory(str(folder)).Reload()
    for name in sorted(events.Runs()):
        scalars = {
            tag: [(event.step, make_ndarray(event.tensor_proto).item()) for event in events.Tensors(name, tag)]
            for tag in events.PluginRunToTagToContent("scalars")[name]
        }
        start = parse_session_start_info_plugin_data(
            events.SummaryMetadata(name, SESSION_START_INFO_TAG).plugin_data.content
        )
        about = {key: value.string_value or value.number_value for key, value in start.hparams.items()}
        yield name, about, {tag: values[-1][1] for tag, values in scalars.items()}, scalars.get("loss", [])


def wandb_records(path):
    """The file is a LevelDB log: a header, then records in pieces that never cross a block of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def from_wandb(folder):
    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    for path in folder.glob("wandb/offline-run-*/*.wandb"):
        records = list(wandb_records(path))
        (run,) = (record.run for record in records if record.HasField("run"))
        assert "measured" in run.tags and not run.git.commit and not list(path.parent.glob("files/*"))
        history = [values(record.history.item) for record in records if record.HasField("history")]
        about = values(item for record in records for item in record.config.update)
        figures = values(item for record in records for item in record.summary.update)
        yield run.display_name, about, figures, [(row["_step"], row["loss"]) for row in history]


def from_mlflow(folder):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    for run in client.search_runs([client.get_experiment_by_name("gpu-harness").experiment_id]):
        assert run.info.status == {"ok": "FINISHED", "failed": "FAILED"}[run.data.tags["status"]]
        losses = sorted((each.step, each.value) for each in client.get_metric_history(run.info.run_id, "loss"))
        yield run.info.run_name, run.data.params | run.data.tags, run.data.metrics, losses


READERS = {"tensorboard": from_tensorboard, "wandb": from_wandb, "mlflow": from_mlflow}


@pytest.mark.parametrize("tracker", READERS)
def test_runs_arrive_once_with_their_marks_and_without_secrets(cli, tmp_path, store, tracker):
    if not importlib.util.find_spec(tracker):
        unavailable(f"{tracker} is not installed")
    folder = tmp_path / "é out"

    def export(*outcomes):
        sent = json.loads(cli("export", "--format", tracker, "--out", folder, "--json").out)
        assert tuple(sent["outcomes"].values()) == outcomes
        training, serving = sorted(READERS[tracker](folder), key=lambda run: run[0])
        assert (training[0], serving[0]) == (NAME, "run-00001 (measured, failed)")
        assert training[3] == list(LOSSES.items())
        return training[1], training[2], serving[2]

    about, figures, served_figures = export("sent", "sent")
    expected = {"basis": "measured", "flags": "cpu,emulated", "label": LABEL, "env.HF_TOKEN": "<secret>"}
    assert about.items() >= expected.items() and about["model.name"] == "llama31_8b"
    assert figures["tokens_per_s_per_gpu"] == 10_000 and "power_w" not in figures
    assert (served_figures["ttft_ms.p99"], served_figures["requests_failed"]) == (168, 0)
    written = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert SECRET.encode() not in written and b"a password" not in written

    cli("label", "run-00000", "baseline")
    assert export("updated", "already there")[0]["label"] == "baseline"
    document = json.loads((path := store / "run-00001/result.json").read_text())
    document["metrics"]["requests_failed"] = 2
    path.write_text(json.dumps(document))
    cli("label", "run-00000", "--remove")
    about, _, served_figures = export("updated", "updated")
    assert "label" not in about and served_figures["requests_failed"] == 2
    assert {path.name for path in tmp_path.iterdir()} <= {"store", "home", folder.name}


@pytest.mark.parametrize("tracker", READERS)
def test_a_missing_client_names_its_extra(cli, monkeypatch, tmp_path, tracker):
    monkeypatch.delitem(sys.modules, f"harness.results.trackers.{tracker}", raising=False)
    for name in [tracker, *(name for name in sys.modules if name.startswith(f"{tracker}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    assert f"gpu-harness[{tracker}]" in cli("export", "--format", tracker, "--out", "out", status=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("out", ["-", "sqlite:///mlflow.db", "store/run-00000/result.json"])
def test_out_must_be_a_folder(cli, out):
    assert "takes a folder" in cli("export", "--format", "mlflow", "--out", out, status=2).err
