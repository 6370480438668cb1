import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.config.compose import compose_jobs
from harness.config.errors import InputError
from harness.results.query import flat_config
from harness.results.store import Store
from tests.support.programs import ROOT
from tests.support.specs import result


def stored(made):
    Store().create(made.id).publish(made)
    return made


def test_many_writers_at_once_lose_nothing():
    results = [result(tokens_per_s=float(number)) for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(stored, results))
    assert sorted(found.metrics["tokens_per_s"] for found in Store().list().results) == list(range(200))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "\0" * 99, "damaged"),
        (lambda text: "[" * 200_000, "damaged"),
        (lambda text: text.replace("1.5", "NaN"), "damaged"),
        (lambda text: "[1]", "not a harness result"),
        (lambda text: json.dumps(json.loads(text) | {"metrics": 3}), "metrics field"),
        (lambda text: json.dumps(json.loads(text) | {"schema": 99}), "newer harness"),
    ],
)
def test_a_corrupt_run_harms_no_other(store, damage, said):
    good, bad = stored(result()), stored(result(mfu=1.5))
    path = store / bad.id / "result.json"
    path.write_text(damage(path.read_text()))
    listing = Store().list()
    assert listing.results == [good] and said in listing.problems[0]
    with pytest.raises(InputError, match=said):
        Store().find(bad.id)


def test_a_write_that_fails_leaves_the_old_file(store, monkeypatch):
    folder = Store().create("run")
    folder.write("file", "old")
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
    with pytest.raises(OSError, match="No space"):
        folder.write("file", "new")
    assert [(path.name, path.read_text()) for path in folder.path.iterdir()] == [("file", "old")]


def test_runs_are_found_by_part_of_an_id_by_path_and_as_latest(store):
    first, second = stored(result()), result()
    second.started_at = "2999-01-01T00:00:00.000+00:00"
    stored(second)
    references = [first.id, first.id[-8:], str(store / first.id), str(store / first.id / "result.json"), "latest"]
    assert [Store().find(reference) for reference in references] == [first] * 4 + [second]
    with pytest.raises(InputError, match="matches 2 runs"):
        Store().find("-tiny-")


def test_a_result_of_schema_1_opens_whole_and_can_run_again(store):
    sample = ROOT / "tests/results/schema_1.json"
    shutil.copy(sample, Store().create("old").path / "result.json")
    (opened,) = Store().list().results
    assert opened.to_dict().items() >= json.loads(sample.read_text()).items()
    again = compose_jobs([], here=True, base=opened.config)[0].config
    assert flat_config(again).items() >= flat_config(opened.config).items()


def test_a_brief_listing_keeps_every_setting_and_metric():
    made = [result(tokens_per_s=1.0), result("model=tiny_moe", tokens_per_s=2.0), result("model=tiny_moe seed=2")]
    for number, each in enumerate(made):
        each.started_at = str(number)
        Store().create(each.id).publish(each)
    brief = Store().list(brief=True).results
    assert [(each.config, each.metrics) for each in brief] == [(each.config, each.metrics) for each in made]
    assert Store().find("latest") == made[-1]
