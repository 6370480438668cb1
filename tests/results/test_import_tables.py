import pytest

from harness.cli.main import main
from harness.results.dates import read_dates
from tests.support.importing import read


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *((text, ["03-04 00:00"]) for text in ("4 Mar 2025", "March 4th, 2025", "04-Mar-25", "2025/3/4", "4.3.2025")),
        ("45720", ["03-04 00:00"]),
        ("Tue, 4 Mar 2025 01:30:00 -0330", ["03-04 05:00"]),
        ("3/24/25 1:05 PM", ["03-24 13:05"]),
        ("3/3/2025", ["03-03 00:00"]),
        ("3/4/2025", ["03-04 00:00", "04-03 00:00"]),
        *((text, []) for text in ("spring", "31/31/2025", "Mar 2025", "3/4")),
    ],
)
def test_a_date_as_it_is_written(text, meant):
    assert [f"{moment:%Y-%m-%d %H:%M}" for moment in read_dates([text])[text]] == [f"2025-{each}" for each in meant]


@pytest.mark.parametrize(("others", "months"), [(["24/3/2025"], [4]), (["24/3/2025", "3/24/2025"], [3, 4])])
def test_the_column_tells_day_from_month(others, months):
    assert [moment.month for moment in read_dates(["3/4/2025", *others])["3/4/2025"]] == months


def test_the_command_names_what_it_left_out(tmp_path, capsys):
    rows = "label,tokens_per_s,date\na,1,3/4/2025\nb,3,soon\nAverage,2,\nmeasured at night,,\n"
    (tmp_path / "runs.csv").write_text(rows)
    assert main(["import", str(tmp_path / "runs.csv")]) == 0
    warnings = capsys.readouterr().err
    for named in ("4 Mar 2025 or 3 Apr 2025", "row 2 ('soon')", "row 3 ('Average')", "row 4 ('measured at night')"):
        assert named in warnings


def test_a_run_may_be_labelled_mean(tmp_path):
    runs = read(tmp_path, "label,gpu,tokens_per_s,date\nfast,b200,9,5 Jan 2025\nMean,b200,7,\n")
    assert [run.setting("label") for run in runs] == ["fast", "Mean"] and runs[0].started_at.startswith("2025-01-05")


def test_a_column_that_is_one_of_our_metrics_is_read(tmp_path):
    (run,) = read(tmp_path, "Tokens/s/GPU,Power (W),Peak memory (GiB),MFU\n900,450,2,41.5\n")
    assert (run.metrics["tokens_per_joule"], run.metrics["peak_memory_bytes"]) == (2, 2 * 2**30)
    assert "41.5%" in run.missing["mfu"]
