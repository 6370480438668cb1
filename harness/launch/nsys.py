"""Puts a submitted job's profiled ranks under Nsight Systems.

nsys wraps a rank's supervisor, not its worker, which must stay the supervisor's own child and inherit its pipe.
"""

import re
import socket
from collections.abc import Mapping
from pathlib import PurePath
from shlex import quote

from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.launch.environment import RUN_FOLDER

_REPORT = "nsys-rank{}.nsys-rep"
_OPTIONS = (
    "--trace=cuda,nvtx --cuda-graph-trace=node",  # by default a graph is one block, with no kernels in it
    "--sample=none --cpuctxsw=none",  # both need perf events, which containers seldom allow
    "--capture-range=cudaProfilerApi --capture-range-end=stop",  # by default the rank is killed when the range ends
    "--wait=primary --force-overwrite=true",  # a stray child of the rank must not hold the job
)
# Without nsys the rank starts all the same, to leave the reason where the job's result is made from.
_WRAPPER = """
    case ${rank} in {ranks})
      if command -v nsys >/dev/null; then
        exec nsys profile {options} \\
          --output="${{{folder}//%/%%}}/{report}" "$@"
      fi
    esac
    exec "$@"
    """


def report_name(rank: int) -> str:
    return _REPORT.format(rank)


def under_nsys(environ: Mapping[str, str]) -> bool:
    return "NSYS_PROFILING_SESSION_ID" in environ


def uses_nsys(spec: Spec) -> bool:
    return spec.profile.tool == "nsys"


def check_folder(spec: Spec, folder: PurePath) -> None:
    if uses_nsys(spec) and re.search(r'["&\n]', str(folder)):
        raise InputError(f'nsys fails on a path with ", & or a line break, as in {str(folder)!r}. Use another store.')


def check_wrapped(spec: Spec, rank: int, environ: Mapping[str, str]) -> None:
    if uses_nsys(spec) and rank in spec.profiled_ranks and not under_nsys(environ):
        raise InputError(
            f"profile.tool=nsys, but nsys is not on the job's PATH on {socket.gethostname()}. "
            "Use an image that has Nsight Systems, put it on PATH, or set profile.tool=torch."
        )


def before_srun_task(spec: Spec) -> str:
    """The shell words, if any, that go before the interpreter of an srun task that is one rank."""
    return f"{_wrapper(spec, 'SLURM_PROCID')} " if uses_nsys(spec) else ""


def before_torchrun_module(spec: Spec, quoted_python: str) -> str:
    """The shell words, if any, that go between torchrun's options and `-m harness`."""
    python = quoted_python.replace("$", "$$")  # torchrun halves these in its program's arguments
    return f"--no-python {_wrapper(spec, 'RANK')} {python} " if uses_nsys(spec) else ""


def _wrapper(spec: Spec, rank_variable: str) -> str:
    """`exec` leaves no shell to stand in the way of a signal or the exit status."""
    script = _WRAPPER.format(
        rank=rank_variable,
        ranks="|".join(map(str, spec.profiled_ranks)),
        options=" \\\n          ".join(_OPTIONS),
        folder=RUN_FOLDER,
        report=_REPORT.format(f"${{{rank_variable}}}"),
    )
    return f"bash -c {quote(script)} rank"
