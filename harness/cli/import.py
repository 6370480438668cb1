"""`harness import`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from harness.cli.arguments import add_store_arguments, name_and_overrides, store_and_words
from harness.cli.describe import print_result
from harness.cli.output import note, print_table, write
from harness.config.declared import KEYS, Declared
from harness.results.export import to_json
from harness.results.importers.detect import read_results
from harness.results.importers.keep import Kept, keep
from harness.results.record import Result
from harness.results.table import summary_rows

_FILE_HELP = """a log of Megatron, NeMo, torchtitan, MaxText, MLPerf or transformers' Trainer; a result of vLLM, SGLang,
AIPerf, GenAI-Perf or trtllm-bench; Google's goodput events; our own JSON or CSV export; a table of results. It may be
gzipped"""
_OVERRIDES_HELP = """what the file does not say, such as:
  model=llama31_8b precision=bf16 hardware=h100 gpus=32 train.seq_len=8192 train.global_batch=128
  framework=nemo version=25.07 provider=TEXT label=TEXT
  train.warmup=N   the steps to leave out, in place of the ones that are found
  step_time_s=10   the reference step of Google's goodput"""
_MAX_NOTES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=_FILE_HELP)
    add_store_arguments(parser, "KEY=VALUE", _OVERRIDES_HELP)
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a folder of your own model/ and hardware/ files")


def execute(arguments: argparse.Namespace) -> int:
    file, arguments.words = name_and_overrides(str(arguments.file), arguments.words)
    store, overrides = store_and_words(arguments)
    left_out: list[str] = []
    found = read_results(Path(file).expanduser(), Declared.parse(overrides, arguments.config_dir), left_out.append)
    kept = [keep(store, imported.result, imported.replaces) for imported in found]
    results = [result for result, _ in kept]
    if arguments.json:
        write(to_json(results))
    elif len(results) == 1:
        print_result(results[0])
    else:
        print_table(summary_rows(results))
    for outcome in Kept:
        if ids := [result.id for result, each in kept if each is outcome]:
            note(f"{outcome}: {', '.join(ids) if len(ids) <= 3 else f'{len(ids):,} runs'}")
    read_now = [result for result, imported in zip(results, found, strict=True) if imported.replaces]
    if arguments.json or len(results) > 1:
        findings = dict.fromkeys(f"{flag}: {text}" for result in read_now for flag, text in result.findings.items())
        for finding in list(findings)[:_MAX_NOTES]:
            note(f"warning: {finding}")
    for warning in left_out:
        note(f"warning: {warning}")
    _note_unknowns(read_now)
    return 0


def _note_unknowns(results: Sequence[Result]) -> None:
    reasons = [reason for result in results for reason in result.missing.values() if reason.startswith("set ")]
    words = dict.fromkeys(word.strip(",:;") for reason in reasons for word in reason.split())
    if keys := [word for word in words if word in KEYS]:
        note(f"to fill in what is unknown, import it again and add: {' '.join(f'{key}=...' for key in keys)}")
