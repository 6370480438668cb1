"""`harness import`."""

import argparse

from harness.api.importing import import_file
from harness.cli.arguments import add_store_arguments, name_and_overrides
from harness.cli.describe import print_result
from harness.cli.output import note, print_table, write
from harness.results.export import to_json
from harness.results.table import summary_rows

_FILE_HELP = """a log of Megatron, NeMo, torchtitan, MaxText, MLPerf or transformers' Trainer; a result of vLLM, SGLang,
AIPerf, GenAI-Perf or trtllm-bench; the output of nccl-tests; Google's goodput events; our own JSON or CSV export; a
table of results; a trace of PyTorch's profiler, or a folder with one a rank. It may be gzipped"""
_OVERRIDES_HELP = """what the file does not say, such as:
  model=llama31_8b precision=bf16 hardware=h100 gpus=32 train.seq_len=8192 train.global_batch=128
  framework=nemo version=25.07 provider=TEXT label=TEXT
  finetune.method=lora finetune.rank=16 finetune.targets=qkv, or recipe=NAME   for fine-tuning
  train.warmup=N   the steps to leave out, in place of the ones that are found
  step_time_s=10   the reference step of Google's goodput
  collective=all_reduce nodes=16 nvlink_domains=1 sharp=true   for nccl-tests"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=_FILE_HELP)
    add_store_arguments(parser, "KEY=VALUE", _OVERRIDES_HELP)
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a folder of your own model/ and hardware/ files")


def execute(arguments: argparse.Namespace) -> int:
    file, arguments.words = name_and_overrides(str(arguments.file), arguments.words)
    imported = import_file(file, arguments.words, arguments.store, arguments.config_dir)
    results = imported.results
    if arguments.json:
        write(to_json(results))
    elif len(results) == 1:
        print_result(results[0])
    else:
        print_table(summary_rows(results))
    for line in imported.notes(with_findings=arguments.json or len(results) > 1):  # one result's table shows its own
        note(line)
    return 0
