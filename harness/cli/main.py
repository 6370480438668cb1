"""The `harness` command. A command's module is imported only when it is called, so each starts at once."""

import argparse
import importlib
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from harness import __version__
from harness.cli.garbage import kept_to_the_end
from harness.config.errors import InputError, suggestion

EXIT_FAILED, EXIT_BAD_INPUT = 1, 2
EXIT_REGRESSION = 3
COMMANDS = {
    "run": "run a benchmark and store its result",
    "plan": "validate a job and estimate its memory, speed, time and cost; runs nothing",
    "rehearse": "run a job at full size on a null GPU: will it start, and will it fit? Needs no GPU",
    "submit": "submit a run to Slurm or Kubernetes; --dry-run prints the script or manifest",
    "recipes": "list the recipes, with their published references and expected minutes",
    "jobs": "show the submitted jobs' states and progress; --wait blocks until they end",
    "logs": "print a run's log; --follow goes on until it ends",
    "cancel": "cancel a submitted job",
    "report": "give each workload a verdict against its reference: pass, fail or why neither",
    "list": "list stored runs, filtered and sorted",
    "show": "show one run",
    "rerun": "run a stored job again",
    "compare": "set run B against run A: speed, memory, energy and loss",
    "explain": "say why a run is slow, or why it is slower than another",
    "export": "write runs as CSV, JSON or Markdown, or as Google's goodput events",
    "import": "store the results in another tool's log or result file, or in our own export",
    "label": "set or remove the label of stored runs",
    "rm": "delete stored runs, after listing them and asking",
    "dashboard": "write one HTML file that explores your runs and the published results, offline",
    "doctor": "say what this machine can run, and why not; --bench finds the slow GPU or node",
}
_INTERNAL = {"submitted": "run the job in $HARNESS_RUN_FOLDER; the scripts from `harness submit` call this"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except InputError as error:
        _note(f"error: {error}")
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        _note("interrupted")
        return EXIT_FAILED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python flushes it again as it exits
        if not isinstance(error, BrokenPipeError):
            _note(f"error: {error}")
        return EXIT_FAILED
    return status


def _note(message: str) -> None:
    from harness.cli.output import note  # late, so that `--help` is quick and an early Ctrl-C is caught

    note(message)


def _dispatch(argv: list[str]) -> int:
    if argv[:1] == ["help"]:
        argv = [*argv[1:2], "--help"]
    name = argv[0] if argv else "--help"
    if name in ("-h", "--help"):
        print("usage: harness COMMAND [ARGUMENTS]\n\nLLM benchmarks for NVIDIA GPUs.\n")
        print("\n".join(f"  {command:<9} {purpose}" for command, purpose in COMMANDS.items()))
        print("\n`harness COMMAND --help` describes one, and `harness --version` gives the version.")
        print("Exit status: 0 done, 1 the run failed, 2 bad input, 3 a regression, or a report that does not pass.")
        return 0
    if name in ("-V", "--version"):
        print(__version__)
        return 0
    if not (purpose := (COMMANDS | _INTERNAL).get(name)):
        raise InputError(_no_command(argv))
    with kept_to_the_end():
        command = importlib.import_module(f"harness.cli.{name}")
    parser = _Parser(f"harness {name}", description=purpose, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", action="store_true", help="print one JSON document and nothing else")
    command.add_arguments(parser)
    arguments, strays = parser.parse_known_intermixed_args(argv[1:])
    if strays:
        parser.error(f"unrecognized arguments: {' '.join(strays)}{_meant_by(strays[0], name)}")
    return command.execute(arguments)


def _no_command(argv: list[str]) -> str:
    if not argv[0].startswith("-") and "=" not in argv[0]:
        return f"unknown command {argv[0]!r}. {suggestion(argv[0], COMMANDS)}"
    name = next((word for word in argv if word in COMMANDS), "run")
    return f"the command comes first, as in `harness {name} {shlex.join(word for word in argv if word != name)}`."


def _meant_by(option: str, command: str) -> str:
    """Other tools take their settings as options."""
    from harness.config.schema import key_named

    if option == "--dry-run" and command in ("run", "rerun"):
        return ". `harness plan` checks a job without running it"
    name, _, value = option.lstrip("-").partition("=")
    key = key_named(name.replace("-", "_"))
    return f". A setting has no dashes: write {key}={value or 'VALUE'}" if key else ""
