// The commands that would measure what is missing. Python chose each, and checked that it plans and fits.

const quoted = (word) => (/^[\w.,:/=+@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const inStore = (command, ...more) => command && [command, ...present([more, DATA.store && `store=${DATA.store}`]).map(quoted)].join(" ");
const isRerunnable = (run) => run.basis === "measured" || run.basis === "rehearsed";
const runCommand = (run, ...more) => (isRerunnable(run) ? inStore("harness rerun", run.id, more) : inStore(run.command, more));

// The first bound's job, at each of its loads among these.
function boundsCommand([first, ...others]) {
  const loads = [first, ...others.filter((point) => point.job === first.job && point.gpus === first.gpus)].map((point) => point.load);
  const start = first.gpus > first.job.nodeGpus ? "harness submit slurm" : "harness run";
  return inStore(start, loads.length > 1 && "-m", first.job.words, first.gpus > 1 && `gpus=${first.gpus}`, `infer.concurrency=${distinct(loads).join(",")}`);
}

// For the first of these results that has one, the user's own before others.
function firstCommand(points, ...more) {
  return ownFirst(points).map((point) => !isBound(point) && runCommand(runOf(point), more)).find(Boolean) ?? null;
}

// Why no result has energy, and the command that would give it. A GPU run that lacks it would lack it again.
function energyAdvice(points) {
  const measured = points.find((point) => point.basis === "measured");
  const why = measured && DATA.shared[runOf(measured).missing].energy_j;
  if (measured?.onGpu) return ["A CPU run has no energy. On a machine with an NVIDIA GPU, this records it:", inStore(measured.onGpu)];
  if (measured) return [`None of these runs measured energy${why ? `: ${why}` : ""}.`, null];
  const bounds = points.filter((point) => isBound(point) && point.rate);
  return ["None of these results gives energy. A run on NVIDIA GPUs records it.", firstCommand(points) ?? (bounds.length > 0 && boundsCommand(exampleFirst(bounds)))];
}

function commandBox(text) {
  const code = el("code", text);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(code);
    copy.textContent = await navigator.clipboard?.writeText(text).then(() => "Copied", () => null) ?? "Selected";
  });
  return el(".command", code, copy);
}
