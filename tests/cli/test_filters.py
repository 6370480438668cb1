import json
from datetime import datetime, timedelta

import pytest

from harness.results.store import Store
from tests.support.specs import result

NOON = datetime.now().astimezone().replace(hour=12)


@pytest.fixture
def labels(cli):
    runs = {
        "old": ("2025-11-30T23:30:00.000+00:00", "fail", "2.9.1", ["n1", "n2"]),
        "december": ("2025-12-01T10:30:20.000+00:00", "pass", "2.13.0", ["n2"]),
        "yesterday": ((NOON - timedelta(1)).isoformat(), None, "2.13.0", ["n3"]),
    }
    for label, (started_at, verdict, version, hosts) in runs.items():
        run = result(label=label)
        run.started_at, run.method = started_at, {"published": {"verdict": verdict}} if verdict else {}
        run.system = {"libraries": {"megatron-core": version}, "ranks": [{"host": host} for host in hosts]}
        run.missing = {"mfu": f"why {label}"}
        Store().create(run.id).publish(run)

    def listed(*words):
        found = [each["config"]["label"] for each in json.loads(cli("list", *words, "--json").out)]
        assert [line.split()[-1] for line in cli("list", *words).out.splitlines()[1:]] == found
        return " ".join(found)

    return listed


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("method.published.verdict=fail", "old"),
        ("method.published=null", "yesterday"),
        ("system.ranks.host=n2", "old december"),
        ("system.ranks.0.host=n2", "december"),
        ("system.libraries.megatron-core>2.10", "december yesterday"),
        ("missing.mfu=*old", "old"),
        ("findings.unsteady!=null", ""),
        ("schema=1 --sort method.published.verdict --reverse", "december old yesterday"),
        ("started_at>yesterday", "yesterday"),
        ("started_at>today", ""),
        ("started_at>2025-12-01", "december yesterday"),
        ("started_at<=2025-12-01", "old december"),
        ("started_at<2025-12", "old"),
        ("started_at=2025", "old december"),
        ("started_at!=2025-11,2025-12-01T10:30", "yesterday"),
        ("started_at<2025-12-01T01:00+02:00", ""),
        ("started_at=2025-11-*", "old"),
    ],
)
def test_a_filter_takes_every_field(labels, words, expected):
    assert labels(*words.split()) == expected


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("started_at>last week", "is not a time"),
        ("started_at>12/01/2025", "is not a time"),
        ("share=1", "Did you mean method.published.share?"),
        ("system.libraries>2", "such as system.libraries.megatron-core"),
    ],
)
def test_a_filter_that_cannot_be_read_says_so(labels, cli, word, said):
    assert said in cli("list", word, status=2).err


def test_a_file_never_gets_another_format_than_its_name_promises(labels, cli, tmp_path):
    for command, name in (("export", "x.parquet"), ("export", "x.csv.gz"), ("dashboard", "x.pdf")):
        assert "does not write" in cli(command, "--out", tmp_path / name, status=2).err
        assert not (tmp_path / name).exists()
    for words in (["--out", tmp_path / "runs.txt"], ["--out", tmp_path / "x.db", "--format", "csv"]):
        cli("export", *words)
        assert words[1].read_text().startswith("id,")
