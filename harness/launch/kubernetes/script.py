"""The shell script that each pod runs, and the variables that it reads."""

from collections.abc import Sequence
from shlex import quote

from harness.config.cluster import Allocation
from harness.config.spec import Spec
from harness.launch.elastic import EXIT_RESUMABLE, NODE_RANK
from harness.launch.environment import RUN_FOLDER
from harness.launch.nsys import before_torchrun_module
from harness.launch.sbatch import JOB_FILE
from harness.results.store import RESULT_FILE

JOB = "HARNESS_JOB"

_PREPARE = f"""\
run=${RUN_FOLDER}
trap 'exit {EXIT_RESUMABLE}' TERM
# One writer, because a bucket has neither locks nor links.
if [ "${NODE_RANK}" = 0 ] && [ ! -e "$run/{JOB_FILE}" ]; then
  mkdir -p "$run" && printf '%s\\n' "${JOB}" >"$run/.job" && mv "$run/.job" "$run/{JOB_FILE}" || exit 1
fi
unset {JOB}
[ -e "$run/{JOB_FILE}" ] || echo "waiting for pod 0 to write $run/{JOB_FILE}"
until [ -e "$run/{JOB_FILE}" ]; do sleep 1; done"""

_ONLY_ONCE = f"""\
if [ -e "$run/{RESULT_FILE}" ]; then
  echo "error: $run has a result already. Submit again for a new run." >&2
  exit 2
fi"""

_WAIT = """\
child=$!
# This shell stays as process 1, to reap orphans. A signal ends a wait early.
trap 'kill -TERM "$child" 2>/dev/null; again=1' TERM
again=1
while [ "$again" ]; do again=; wait "$child"; status=$?; done"""


def pod_script(spec: Spec, allocation: Allocation, python: str, setup: Sequence[str]) -> str:
    submitted = f"{quote(python)} -m harness submitted"
    if spec.recovers:  # it starts torchrun's agent itself, and a later pod may still finish the run
        steps = [*setup, f"{submitted} &", _WAIT]
    else:
        torchrun = (
            f"{quote(python)} -m torch.distributed.run --nnodes={allocation.nodes} "
            f'--nproc-per-node={allocation.ranks_per_node} --node-rank="${NODE_RANK}" \\\n'
            '  --master-addr="$MASTER_ADDR" --master-port="$MASTER_PORT" '
            f"{before_torchrun_module(spec, quote(python))}-m harness submitted &"
        )
        steps = [
            _ONLY_ONCE,
            *setup,
            f"{submitted} &" if spec.infer.serve else torchrun,  # a server starts its own ranks
            _WAIT,
            f'[ "$status" = 0 ] || [ "${NODE_RANK}" != 0 ] || {submitted} --ended',
        ]
    return "\n".join([_PREPARE, *steps, 'exit "$status"\n'])
