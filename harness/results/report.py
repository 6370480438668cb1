"""A report: a verdict for each job of a suite and for each other run, with the first thing to look at."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harness.config.workloads import BENCH
from harness.results.breakdowns import STEP, is_trace, parts_of, trace_title, was_profiled
from harness.results.finetuning import method_title
from harness.results.matching import section_of
from harness.results.record import Result
from harness.results.suite_record import SuiteRecord, attempts_by_job, job_key
from harness.results.verdict import RATE, Judge, Judgement, Verdict, why_spoiled

_SETTINGS = ("suite", "label", "model", "precision", "hardware", "gpus", "finetune.method")


@dataclass(frozen=True)
class Row:
    run: Result  # a stand-in with no id, for a job that was never sent
    judgement: Judgement
    look_at: str | None
    attempts: int

    @property
    def name(self) -> str:
        run = self.run
        if run.config.get("suite_job") or run.workload == BENCH:
            return str(run.config.get("suite_job") or "system benchmark")
        model = run.setting("model.source") or run.setting("model") or run.setting("infer.served_model")
        if is_trace(run):
            return trace_title(model)
        kind = method_title(run) or (run.workload != "pretrain" and run.workload)
        parts = (model or "an unnamed model", run.setting("precision"), kind)
        return " ".join(str(part) for part in parts if part)

    def document(self) -> dict[str, Any]:
        run, judgement, reference = self.run, self.judgement, self.judgement.reference
        return {
            "name": self.name,
            "verdict": judgement.verdict.value,
            "share": judgement.share,
            "metric": judgement.metric,
            "measured": judgement.measured,
            "reference": reference and reference.value,
            "minimum": reference and reference.bar,
            "look_at": self.look_at,
            "reference_name": reference and reference.title,
            "source": reference and reference.source,
            "departures": departures(run, judgement),
            "id": run.id or None,
            "attempts": self.attempts,
            "workload": run.workload,
            "basis": run.basis,
            "flags": run.flags,
            STEP: parts_of(run),
        } | {key: run.setting(key) for key in _SETTINGS}


@dataclass(frozen=True)
class Report:
    rows: list[Row]
    suites: list[SuiteRecord]  # those that have a row
    selection: Sequence[str]
    against: Sequence[str]

    @property
    def holds(self) -> bool:
        return all(row.judgement.verdict not in (Verdict.FAIL, Verdict.NOT_RUN) for row in self.rows)

    @property
    def headline(self) -> str:
        counts = Counter(row.judgement.verdict for row in self.rows)
        spoiled = counts[Verdict.PASS] and any(why_spoiled(row.run) for row in self.rows)
        overall = "FAIL" if counts[Verdict.FAIL] else "INCOMPLETE" if counts[Verdict.NOT_RUN] or spoiled else "PASS"
        overall = "NO VERDICT" if overall == "PASS" and not counts[Verdict.PASS] else overall
        said = f"{overall}: " + ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])
        fabrics = (row.judgement.verdict for row in self.rows if row.run.workload == BENCH)
        return said + "; a check of the fabric has no reference" * (Verdict.NO_REFERENCE in fabrics)

    @property
    def left_out(self) -> list[tuple[str, str]]:
        return [(f"{record.suite}, {name}", why) for record in self.suites for name, why in record.left_out.items()]


def unsent_jobs(records: Sequence[SuiteRecord], runs: Sequence[Result]) -> Iterator[Result]:
    """A stand-in for each job that has no attempt that counts."""
    of_suites = [run for run in runs if run.config.get("suite")]
    for record in records:
        for name, attempts in record.attempts(of_suites).items():
            if not attempts:
                job = record.jobs[name]
                why = (
                    f"it was refused: {job.refusal}"
                    if job.refusal
                    else "it never started: run or submit the suite again"
                )
                workload = job.config["workload"]["name"]
                yield Result(
                    id="",
                    workload=workload,
                    started_at=record.written_at,
                    status="interrupted",
                    error=why,
                    config=job.config,
                )


def report_rows(runs: Sequence[Result], records: Sequence[SuiteRecord], judge: Judge) -> list[Row]:
    """A suite's jobs come first, in its order, each with its last attempt."""
    jobs = attempts_by_job(runs)
    meant = {(record.suite, record.label, name): job for record in records for name, job in record.jobs.items()}
    judged = []
    left_out = {(record.suite, record.label, name) for record in records for name in record.left_out}
    for key in [key for key in meant | jobs if key in jobs and key not in left_out] or jobs:
        counted = [run for run in jobs[key] if not run.id or key not in meant or meant[key].counts(run)] or jobs[key]
        judged.append((counted[-1], judge(counted[-1]), sum(bool(run.id) for run in counted)))
    judged += [(run, judge(run), 1) for run in runs if not job_key(run)]
    slow_fabrics = {
        _cluster_of(run): run.id
        for run, judgement, _ in judged
        if run.workload == BENCH and run.status == "ok" and judgement.verdict == Verdict.FAIL
    }
    return [Row(run, judgement, _look_at(run, judgement, slow_fabrics), count) for run, judgement, count in judged]


def departures(run: Result, judgement: Judgement) -> list[str]:
    """With what the run noted of its settings as it ended, if that was of the same published figure."""
    if not (reference := judgement.reference):
        return []
    noted = section_of(run.method, "published")
    if (noted.get(RATE), noted.get("source")) != (reference.value, reference.source):
        return list(reference.departures)
    pairs = (
        (key, pair) for key, pair in section_of(noted, "differences").items() if type(pair) is list and len(pair) == 2
    )
    differences = (f"{key}: {ours} here, {theirs} there" for key, (theirs, ours) in pairs)
    sentences = map(str, said) if type(said := noted.get("departures")) is list else ()
    return list(dict.fromkeys([*reference.departures, *differences, *sentences]))


def _look_at(run: Result, judgement: Judgement, slow_fabrics: dict[str, str]) -> str | None:
    if judgement.why or judgement.verdict != Verdict.FAIL or not judgement.reference:
        return judgement.why
    if run.workload == BENCH:
        return f"{judgement.reference.metric} fell"
    if slow_fabrics and (bench := slow_fabrics.get(_cluster_of(run))):
        return f"the system benchmark, which fails too: {bench}"
    setting = next((said for said in departures(run, judgement) if " here, " in said), None)
    if setting:
        return f"it is not the reference's job: {setting}"
    more = "" if was_profiled(run) else ", which says more of a run with profile.steps=2"
    return f"no flag explains it: try `harness explain {run.id}`{more}"


def _cluster_of(run: Result) -> str:
    return repr([run.setting(key) for key in ("label", "provider", "hardware")])
