from harness.cli.describe_ranking import print_ranking
from harness.results.ranking import DOLLARS, JOULES, THROUGHPUT, rank_configurations
from tests.support.specs import result


def run(words, rate, share=1.0, flags=(), usd=None, joules=None):
    figures = {THROUGHPUT: rate, DOLLARS: usd, JOULES: joules}
    return result(f"hardware=h100 workload=inference {words}", flags=flags, within_limits_share=share, **figures)


def test_each_figure_has_its_own_best_and_an_unknown_one_wins_nothing():
    runs = [
        run("precision=bf16", 100, usd=2.0, joules=50),
        run("precision=bf16 infer.concurrency=8", 900, share=0.5, usd=0.1, joules=1),
        run("precision=fp8cs", 300, usd=3.0),
        run("precision=fp8row", 200, usd=4.0, joules=40),
    ]
    (group,) = rank_configurations(runs).groups
    assert [(each.rank, each.run.setting("precision"), each.best, each.notes) for each in group] == [
        (1, "fp8cs", [THROUGHPUT], ["a lower bound"]),
        (2, "fp8row", [JOULES], ["a lower bound"]),
        (3, "bf16", [DOLLARS], []),
    ]


def test_other_work_other_limits_a_cpu_and_an_emulation_are_not_ranked_together(capsys):
    runs = [
        run("precision=bf16", 100),
        run("precision=bf16 infer.output_len=7", 200),
        run("precision=bf16 infer.e2e_limit_ms=5", 300),
        run("precision=fp32", 400, flags=["cpu"]),
        run("precision=fp8cs", 500, flags=["emulated"]),
        run("precision=fp8row", 600, share=None),
    ]
    ranking = rank_configurations(runs)
    assert ranking.apart == ["infer.output_len", "infer.e2e_limit_ms", "device"]
    assert not any(each.rank or each.best for group in (*ranking.groups, ranking.unranked) for each in group)
    print_ranking(runs, ["precision"])
    said = capsys.readouterr().out
    assert all(words in said for words in ("nothing about a GPU", "emulated format is not ranked", "verdict unknown"))
