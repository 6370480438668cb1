import gzip

import pytest

from harness.config.errors import InputError
from harness.results.importers import source
from tests.support.importing import read

STEPS = "".join(f"[0] completed step: {n}, seconds: 2, loss: 9.0\n" for n in range(9))


@pytest.mark.parametrize("text", ["{}\n" * 2_000_001, "[[" + "0," * 20_000_001 + "0]]"], ids=["objects", "values"])
def test_json_is_counted_before_it_is_parsed(tmp_path, text):
    with pytest.raises(InputError, match="limit of 2,000,000 objects"):
        read(tmp_path, gzip.compress(text.encode(), 1))


def test_a_log_that_begins_as_json_has_no_such_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_JSON_OBJECTS", 3)
    assert read(tmp_path, '{"config": 1}\n' + STEPS)[0].metrics["step_time_s"] == 2


def test_text_far_from_a_marker_is_passed_over_and_a_summary_stays_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_LINE_CHARS", 60)
    summary = "train_runtime = 8\ntrain_samples_per_second = 4\ntrain_steps_per_second = 2\ntrain_loss = 3\n"
    for padding in range(100, 130, 3):
        (run,) = read(tmp_path, "x\n" * padding + summary + "x\n" * 200)
        assert len(run.method["reported"]) == 4
