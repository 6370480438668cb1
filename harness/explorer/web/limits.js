// Latency limits, as [TTFT, TPOT, end to end] in milliseconds. explorer/limits.py says why these verdicts are the terminal's.

const LATENCIES = ["ttft", "tpot", "e2e"];
const NO_LIMIT = "none";
const CURVES = groupBy(DATA.inference, (point) => point.curve);
const KEEPING = `keeps ${UNITS.share(DATA.shareToKeep)} of requests within the limits`;

const ownLimits = (point) => point.trials.findLast((trial) => trial.limits)?.limits;
const ranWith = (trial, limits) => "kept" in trial && trial.limits.every((limit, side) => limit === limits[side]);
const isExact = (point, limits) => point.trials.every((trial) => trial.exact || ranWith(trial, limits));

// Those in the address, and for the rest those that the newest of these runs was given.
function limitsFor(points, state) {
  const newest = points.filter(ownLimits).sort((a, b) => COLLATOR.compare(runOf(b).started, runOf(a).started))[0];
  const start = newest ? ownLimits(newest) : DATA.limits;
  return LATENCIES.map((name, side) => (name === "e2e" && state.e2e === NO_LIMIT ? null : amount(state[name], start[side])));
}

function trialKeeps(trial, limits) {
  if (ranWith(trial, limits)) return trial.kept;
  const misses = trial.slowest.filter((request) => request.some((ms, side) => ms > (limits[side] ?? Infinity)));
  if (misses.length > trial.spare) return false;
  return limits.every((limit, side) => limit == null || trial.known[side]) || null;
}

// True or false, or null where too little is known.
function keepsLimits(point, limits) {
  const verdicts = point.trials.map((trial) => trialKeeps(trial, limits));
  return verdicts.includes(false) ? false : verdicts.every(Boolean) || null;
}

const highestKept = (curve, limits) => highest(curve.filter((point) => keepsLimits(point, limits)), (point) => point.rank);

function verdictText(point, limits) {
  const missed = isBound(point) ? "Out of reach" : "Missed";
  return new Map([[true, "Kept"], [false, missed], [null, "Not known"]]).get(keepsLimits(point, limits));
}
