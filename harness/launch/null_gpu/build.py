"""Compiles the null GPU's driver, once for each set of sources and CUDA libraries, into the user's cache."""

import functools
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.config.errors import InputError

DRIVER, RUNTIME = "libcuda.so.1", "libcudart.so.13"
_SOURCES = Path(__file__).with_name("driver")
_REPLACED = (RUNTIME, "libcublas.so.13", "libcublasLt.so.13", "libcudnn.so.9", "libnccl.so.2")
_ENTRY_POINT = re.compile(r" [TW] ((?:__cuda|cuda|cublas|cudnn|nccl)[A-Z]\w*)")
_DRIVER_ENTRY_POINT = re.compile(r"(?:CUDAAPI |#define cu\w+\s+(?:__CUDA_API_PT\w+\()?)(cu[A-Z]\w+)")
# The real libraries answer these without a GPU, so a rehearsal meets the versions that the job would.
_LEFT_REAL = re.compile(r"Get(Cudart)?Version|GetProperty|Get(Error|Status)(String|Name)")
_GEMM = re.compile(r"cublas\w*(gem[mv]|dot)", re.IGNORECASE)
_CUDA_TORCH = "Use an NVIDIA container, or `pip install 'torch>=2.11'`; in a checkout, scripts/rehearse sets it all up."


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpu-harness", "null-gpu")


@functools.cache
def driver_folder() -> Path:
    """The folder that holds DRIVER and RUNTIME."""
    libraries = cuda_libraries()
    inputs = [Path(__file__), *sorted(_SOURCES.iterdir())]
    identity = [path.read_text() for path in inputs] + [f"{path} {path.stat().st_size}" for path in libraries.values()]
    folder = cache_folder() / f"driver-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"
    if re.search(r"[\s:]", str(folder)):
        raise InputError(f"LD_PRELOAD cannot name {folder}. Set XDG_CACHE_HOME to a path with no space or colon.")
    if not folder.exists():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                built = Path(scratch, "built")
                built.mkdir()
                _compile(libraries, built)
                built.rename(folder)
        except OSError as error:
            if not folder.exists():  # or another process was quicker
                raise InputError(f"cannot write {folder}: {error.strerror}. Set XDG_CACHE_HOME elsewhere.") from None
    return folder


@functools.cache
def cuda_libraries() -> dict[str, Path]:
    """The real libraries that torch loads, from its pip packages or from a container's toolkit."""
    library = _package_folder("torch") / "lib" / "libtorch_cuda.so"
    if not library.exists():
        raise InputError(f"a rehearsal needs torch's CUDA build, and this torch is for CPUs only. {_CUDA_TORCH}")
    # This process may be on the null GPU itself, whose libraries would hide the real ones.
    searched = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    real = os.pathsep.join(folder for folder in searched if Path(folder).parent != cache_folder())
    listing = _output("ldd", library, variables={"LD_PRELOAD": "", "LD_LIBRARY_PATH": real})
    found = dict(re.findall(r"(\S+) => (/.*) \(0x", listing))
    if lacking := [name for name in _REPLACED if name not in found]:
        raise InputError(f"a rehearsal needs torch for CUDA 13, and this one does not load {lacking[0]}. {_CUDA_TORCH}")
    return {name: Path(found[name]).resolve() for name in _REPLACED}


def cute_runtimes() -> list[Path]:
    """The CuTe DSL's library, if it is installed."""
    package = importlib.util.find_spec("nvidia_cutlass_dsl")
    folders = (package and package.submodule_search_locations) or ()
    return [path for folder in folders for path in Path(folder).glob("cu13/lib/libcute_dsl_runtime.so")]


def _compile(libraries: dict[str, Path], folder: Path) -> None:
    compiler = os.environ.get("CC") or next(filter(shutil.which, ("gcc", "cc", "clang")), "gcc")
    headers = [library.parents[1] / "include" for library in libraries.values()]
    if not (headers[0] / "cuda.h").exists():
        raise InputError(f"a rehearsal needs CUDA's headers in {headers[0]}: pip install nvidia-cuda-runtime.")
    # torch does not bring nvidia-cuda-crt, whose few headers the runtime's include. Triton has a copy.
    flags = ["-idirafter", str(_package_folder("triton") / "backends" / "nvidia" / "include")]
    flags += [word for path in headers for word in ("-isystem", str(path))]
    names = _entry_points(libraries.values(), headers[0] / "cuda.h")
    (folder / "rest.c").write_text(_succeeding(names))
    (folder / "cute.ld").write_text(_cute_aliases(names))
    shared = (compiler, "-shared", "-fPIC", "-O2")
    sources = [*_SOURCES.glob("*.c"), folder / "rest.c", folder / "cute.ld"]
    _output(*shared, *flags, *sources, f"-Wl,-soname,{DRIVER},-Bsymbolic", "-pthread", "-ldl", "-o", folder / DRIVER)
    (folder / "libcuda.so").symlink_to(DRIVER)

    # cuDNN's front end opens the runtime by name. This takes that name, and holds nothing but its need of the driver.
    (folder / "runtime.map").write_text(f"{RUNTIME} {{}};")
    linking = ("-Xlinker", f"--version-script={folder / 'runtime.map'}", f"-Wl,-soname,{RUNTIME},--no-as-needed")
    _output(*shared, *linking, folder / DRIVER, "-o", folder / RUNTIME)
    # A library that cannot load ends the search, so nothing finds a real GPU through NVML.
    (folder / "libnvidia-ml.so.1").touch()


def _entry_points(libraries: Iterable[Path], driver_header: Path) -> list[str]:
    exported = _ENTRY_POINT.findall(_output("nm", "--dynamic", "--defined-only", *libraries))
    names = {name for name in exported if not _LEFT_REAL.search(name)}
    return sorted(names.union(_DRIVER_ENTRY_POINT.findall(driver_header.read_text())))


def _succeeding(names: Iterable[str]) -> str:
    """C for each function. It is weak, and so gives way to one in the sources."""
    answers = {name: "null_gpu_launch_on_handle()" if _GEMM.match(name) else "0" for name in names}
    functions = (f"__attribute__((weak)) int {name}(void) {{ return {answer}; }}" for name, answer in answers.items())
    return "\n".join(["int null_gpu_launch_on_handle(void);", *functions, ""])


def _cute_aliases(names: Iterable[str]) -> str:
    """The CuTe DSL carries a CUDA runtime of its own, which its kernels call with an underscore before each name."""
    aliases = {f"_{name}": name for name in names if re.match("cu(da)?[A-Z]", name)}
    aliases["_cudaLaunchKernelEx"] = "cudaLaunchKernelExC"
    return "".join(f"{alias} = {name};\n" for alias, name in aliases.items())


def _package_folder(name: str) -> Path:
    package = importlib.util.find_spec(name)
    return Path(package.origin).parent if package and package.origin else Path(os.devnull)


def _output(*command: str | Path, variables: Mapping[str, str] | None = None) -> str:
    if not shutil.which(command[0]):
        raise InputError(
            f"a rehearsal needs a C compiler with binutils, and {command[0]} is not installed. "
            "Install gcc, such as with `apt install build-essential`."
        )
    environment = {**os.environ, **(variables or {})}
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=False)
    if done.returncode:
        cause = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip())
        raise InputError(f"{command[0]} could not build the null GPU's driver: {cause[:400]}")
    return done.stdout
