import csv
import io
import json

import pytest
from markdown_it import MarkdownIt

from harness.config.errors import InputError
from harness.results.export import to_csv, to_json, to_markdown
from harness.results.query import ordered, select
from tests.support.specs import result

RUNS = [
    result("model=tiny", "a", ["cpu"], tokens_per_s=9.0, mfu=None),
    result("model=tiny_moe precision=bf16", "b", ["cpu", "unsteady"], tokens_per_s=10.0, mfu=0.2),
    result("hardware=h100 gpus=8", "c", tokens_per_s=100.0, mfu=0.5),
]


def labels(results):
    return "".join(found.config["label"] for found in results)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("model=tiny", "a"),
        ("model=tiny*", "ab"),
        ("precision=bf16 gpus>=2", "c"),
        ("label=a,c", "ac"),
        ("flags!=cpu", "c"),
        ("mfu<0.4", "b"),
        ("mfu>40%", "c"),
        ("goodput>0.5", ""),
        ("mfu=null", "a"),
        ("train.compile=true", "c"),
        ("started_at>2000-01-01", "abc"),
    ],
)
def test_filters(filters, expected):
    assert labels(select(RUNS, filters.split())) == expected


def test_sorting_is_numeric_and_puts_unknowns_last():
    assert labels(ordered(RUNS, "tokens_per_s", descending=True)) == "cba"
    assert [labels(ordered(RUNS, "mfu", descending)) for descending in (False, True)] == ["bca", "cba"]


def test_a_latency_sorts_and_filters_by_its_median():
    runs = [result(label=label, ttft_ms={"mean": 5.0, "p50": p50}) for label, p50 in (("a", 100.0), ("b", 20.0))]
    assert (labels(ordered(runs, "ttft_ms", descending=False)), labels(select(runs, ["ttft_ms<50"]))) == ("ba", "b")


def test_a_table_labels_a_projection_and_gives_the_rate_of_one_gpu():
    plan = result("hardware=h100 gpus=8", tokens_per_s=8000.0, tokens_per_s_per_gpu=1000.0)
    plan.basis = "projected"
    assert "| 1,000 | projected |" in to_markdown([plan]) and "basis" not in to_markdown(RUNS)


def test_a_table_names_a_servers_model():
    served = result()
    served.config = {"infer": {"served_model": "org/chat"}}
    assert "| org/chat |" in to_markdown([served])


def test_a_misspelt_field_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean tokens_per_s"):
        select(RUNS, ["token_per_s>1"])


def test_csv_keeps_unknowns_empty_and_flags_beside_the_figures():
    rows = list(csv.DictReader(io.StringIO(to_csv(RUNS))))
    assert [(row["mfu"], row["flags"], row["train.seq_len"]) for row in rows[:2]] == [
        ("", "cpu", "128"),
        ("0.2", "cpu;unsteady", "128"),
    ]


@pytest.mark.parametrize("label", ["=1+1", " @SUM(A1)", "-2+3", "\tx"])
def test_a_label_is_no_formula(label):
    (row,) = csv.DictReader(io.StringIO(to_csv([result(label=label)])))
    assert row["label"] == f"'{label}"


@pytest.mark.parametrize("label", ["café 😀", "half a pair \udce9"])
def test_json_is_ascii_and_keeps_any_label(label):
    text = to_json([result(label=label)])
    assert text.isascii() and json.loads(text)[0]["config"]["label"] == label


def test_a_label_stays_text_in_markdown():
    label = "a|b <img src=x> [c](d) *e* _f_ `g` &amp; \\"
    tokens = MarkdownIt("commonmark").enable("table").parse(to_markdown([result(label=f"{label}\nh")]))
    cell = [token for token in tokens if token.type == "inline"][-1]
    assert [(child.type, child.content) for child in cell.children] == [("text", f"{label} h")]
