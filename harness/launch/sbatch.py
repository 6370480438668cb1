"""Writes the sbatch script of one job. Every value from a user passes through one of two quoting functions."""

import dataclasses
import json
import os.path
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from shlex import quote
from typing import Any

import harness
from harness.config.cluster import Allocation, Cluster, allocate, check_cluster
from harness.config.errors import InputError
from harness.config.spec import Spec
from harness.launch import nsys
from harness.launch.affinity import CPU_BIND
from harness.launch.elastic import NODES
from harness.launch.environment import FIRST_PORT, PORTS, RUN_FOLDER, checkout, cluster_variables
from harness.launch.time_limit import time_limit_min

JOB_FILE, EXIT_FILE, SLURM_LOG = "job.json", "exit_status", "slurm.log"
SHARED_NODE_CPUS_PER_GPU = 8

_SCRIPT = """\
#!/bin/bash
{directives}

# `harness submit` names the run's folder. Submitted by hand, each job makes its own.
run={folder}-$SLURM_JOB_ID
run=${{1:-$run}}
export {run_folder}=$run
mkdir -p "$run" || exit
echo "run folder: $run"
exec >>"$run/{log}" 2>&1

# The config as it was validated.
[ -e "$run/{job_file}" ] || cat >"$run/{job_file}" <<'JSON'
{job}
JSON

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
address=$(sinfo --noheader --nodes="$first_node" --format=%o | head -n 1)
export MASTER_ADDR=${{address:-$first_node}}
export MASTER_PORT=$(({first_port} + SLURM_JOB_ID % {ports}))
{exports}
{copy}
trap : TERM  # outlive scancel and the time limit, to say why the job ended
cd {workdir} && {command}
status=$?

echo "$status" >"$run/{exit_file}"
{python} -m harness submitted --ended
exit "$status"
"""
_COPY_PACKAGE = """
# The image gets the package alone: the rest of its environment would hide the image's torch.
package={}
[ ! -d "$package" ] || {{ mkdir -p "$run/package" && cp -Rf "$package" "$run/package/"; }}
"""
# A shell in the container, because only there is the image's own path known.
_WITH_PACKAGE = """bash -c 'PYTHONPATH=$0${PYTHONPATH:+:$PYTHONPATH} exec "$@"' "$run/package\""""


def batch_script(spec: Spec, cluster: Cluster, job: dict[str, Any], folder: Path, after: Sequence[str] = ()) -> str:
    """The job starts once the jobs of `after` have ended, however they end."""
    check_cluster(cluster)
    nsys.check_folder(spec, folder)
    allocation, workdir = allocate(spec, cluster), checkout() or Path.cwd()
    variables = cluster_variables(spec, cluster)
    if cluster.cpu_bind == "numa":
        variables[CPU_BIND] = "numa"
    if spec.recovers:  # one supervisor a node, which starts torchrun itself
        cluster = dataclasses.replace(cluster, launcher="torchrun")
        variables[NODES] = str(allocation.nodes)
    if spec.infer.serve:  # one task with all the GPUs, as under torchrun
        cluster = dataclasses.replace(cluster, launcher="torchrun")
    carries_package = bool(cluster.container) and not checkout()
    command = [
        *_making_folders(spec, cluster),
        _srun(spec, cluster, allocation),
        *_container(spec, cluster, workdir, folder.parent, list(variables)),
        *([_WITH_PACKAGE] if carries_package else []),
        *_program(spec, cluster, allocation),
    ]
    script = _SCRIPT.format(
        directives="\n".join(_directives(spec, cluster, allocation, job, after)),
        folder=quote(str(folder)),
        job="{\n" + ",\n".join(f"  {json.dumps(key)}: {_json_lines(value)}" for key, value in job.items()) + "\n}",
        exports="\n".join(f"export {name}={quote(value)}" for name, value in variables.items()),
        copy=_COPY_PACKAGE.format(quote(str(Path(harness.__file__).resolve().parent))) if carries_package else "",
        workdir=quote(str(workdir)),
        command=" \\\n    ".join(command),
        python=quote(sys.executable),
        run_folder=RUN_FOLDER,
        log=SLURM_LOG,
        job_file=JOB_FILE,
        exit_file=EXIT_FILE,
        first_port=FIRST_PORT,
        ports=PORTS,
    )
    if "\0" in script or "\r\n" in script:
        raise InputError("sbatch takes no script with a NUL or a DOS line break, and a path or cluster value has one.")
    return script


def _json_lines(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{\n" + ",\n".join(f"    {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items()) + "\n  }"


def _cpus_per_task(spec: Spec, cluster: Cluster, allocation: Allocation) -> int | None:
    shares_node = spec.device == "cuda" and not allocation.exclusive  # Slurm's default is one CPU a task
    per_rank = cluster.cpus_per_gpu or (SHARED_NODE_CPUS_PER_GPU if shares_node else None)
    return per_rank and per_rank * (allocation.ranks_per_node if cluster.launcher == "torchrun" else 1)


def _directives(
    spec: Spec, cluster: Cluster, allocation: Allocation, job: dict[str, Any], after: Sequence[str]
) -> Iterator[str]:
    options: dict[str, Any] = {
        "--job-name": job["name"],
        "--account": cluster.account,
        "--partition": cluster.partition,
        "--time": time_limit_min(spec, cluster),
        "--nodes": allocation.nodes,
        "--ntasks-per-node": allocation.ranks_per_node if cluster.launcher == "srun" else 1,
        "--gpus-per-node": allocation.ranks_per_node if spec.device == "cuda" and cluster.request_gpus else None,
        "--cpus-per-task": _cpus_per_task(spec, cluster, allocation),
        "--segment": allocation.segment,
        "--exclusive": allocation.exclusive or None,
        "--mem": 0 if allocation.exclusive else None,
        # Unless the job resumes, a second attempt would replace the result that says why the first one died.
        "--requeue" if spec.recovers else "--no-requeue": True,
    }
    for option in cluster.options:
        key, equals, value = option.partition("=")
        options[key] = value if equals else True
    if after:
        own = options.get("--dependency")
        options["--dependency"] = f"afterany:{':'.join(after)}" + (f",{own}" if own else "")
    for key, value in options.items():
        if value is not None:
            yield f"#SBATCH {key}" if value is True else f"#SBATCH {key}={_directive_value(key, str(value))}"


def _directive_value(key: str, text: str) -> str:
    """sbatch reads these lines itself: it expands nothing, and has no way to write a line break."""
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise InputError(f"cluster: the value of {key} holds a line break or a control character, which Slurm refuses.")
    return text if re.fullmatch(r"[\w.,:/@%+-]+", text, re.ASCII) else '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _srun(spec: Spec, cluster: Cluster, allocation: Allocation) -> str:
    binding = "none" if cluster.cpu_bind == "numa" else cluster.cpu_bind  # each rank then binds itself
    kills = int(not spec.recovers)  # the first node must outlive the others, to store the accounts
    words = ["srun", f"--kill-on-bad-exit={kills}", "--export=ALL", f"--cpu-bind={quote(binding)}"]
    if cpus := _cpus_per_task(spec, cluster, allocation):
        words.append(f"--cpus-per-task={cpus}")  # some versions of srun do not inherit it
    if nsys.uses_nsys(spec):
        words.append("--wait=0")  # a site's WaitTime would kill the ranks that are still writing their reports
    return " ".join(words)


def _unmounted(spec: Spec, cluster: Cluster, *keys: str) -> list[str]:
    """The checkpoint folders that a container would otherwise make in its own file system, and lose."""
    targets = [mount.split(":")[:2][-1] for mount in cluster.mounts]
    paths = [path for key in keys if cluster.container and (path := getattr(spec.checkpoint, key))]
    return [path for path in paths if not any(Path(path).is_relative_to(target) for target in targets)]


def _making_folders(spec: Spec, cluster: Cluster) -> list[str]:
    """On every node, because only what exists can be mounted."""
    paths = _unmounted(spec, cluster, "dir", "local_dir")
    return [f"srun mkdir -p {' '.join(map(quote, paths))} &&"] if paths else []


def _container(spec: Spec, cluster: Cluster, workdir: Path, store: Path, variables: Sequence[str]) -> list[str]:
    if not cluster.container:
        return []
    named = (spec.data.path, spec.data.tokenizer, spec.model.source, spec.infer.dataset, spec.infer.trace)
    inputs = [path for path in named if path and path[0] == "/"]
    needed = [str(workdir), str(store), *inputs, *_unmounted(spec, cluster, "dir", "local_dir", "resume")]
    if unmountable := next((path for path in needed if re.search(r'[,:"\n]', path)), None):
        raise InputError(f"{unmountable!r} cannot be mounted in a container, because of its punctuation. Rename it.")
    mounts = [*(f"{path}:{path}" for path in needed), *cluster.mounts]
    image, mounted = quote(_anchored(cluster.container)), quote(",".join(dict.fromkeys(mounts)))
    # Set again inside, because an image's own variables win over the job's.
    again = "env " + " ".join(f'{name}="${name}"' for name in dict.fromkeys(["MASTER_ADDR", "MASTER_PORT", *variables]))
    if cluster.runtime == "pyxis":
        return [
            f"--container-image={image}",
            f"--container-mounts={mounted}",
            f"--container-workdir={quote(str(workdir))} --no-container-mount-home",
            "--container-writable",  # Triton and HybridEP compile into the home folder
            again,
        ]
    gpus = " --nv" if spec.device == "cuda" else ""
    return [f"apptainer exec{gpus} --pwd {quote(str(workdir))}", f"--bind {mounted}", image, again]


def _program(spec: Spec, cluster: Cluster, allocation: Allocation) -> list[str]:
    python = cluster.python or ("python" if cluster.container else sys.executable)
    python = quote(_anchored(python) if "/" in python and not cluster.container else python)
    if cluster.launcher == "srun" or spec.recovers or spec.infer.serve:
        return [f"{nsys.before_srun_task(spec)}{python} -m harness submitted"]
    return [
        """bash -c 'exec "$0" -m torch.distributed.run --node-rank="$SLURM_NODEID" "$@"' """ + python,
        f"--nnodes={allocation.nodes} --nproc-per-node={allocation.ranks_per_node}",
        '--master-addr="$MASTER_ADDR" --master-port="$MASTER_PORT"',
        f"{nsys.before_torchrun_module(spec, python)}-m harness submitted",
    ]


def _anchored(name: str) -> str:
    """A file here by its whole path, because the job starts in another folder; any other name as it is."""
    path = os.path.expanduser(name)  # noqa: PTH111 (these take any text without raising)
    return str(Path(path).absolute()) if os.path.exists(path) else name  # noqa: PTH110
