// The roofline bounds of `harness plan`, as points that stand beside results.

const USUAL = { load: "64", hardware: "h100" };

function boundPoint(job, load, [, gpus = null, rate = null, ttft, tpot, boundBy] = []) {
  const e2e = rate && ttft + (job.lengths.split("/")[1] - 1) * tpot;
  return {
    job, basis: "bound", model: job.model, hardware: job.hardware, precision: job.precision, lengths: job.lengths, provider: "", version: "", variant: "",
    load: String(load), gpus, rate, ttft, tpot, e2e, boundBy, perUser: rate && 1000 / tpot, why: rate ? null : job.why, flags: [], repeats: 1,
    trials: [{ spare: rate ? 0 : -1, slowest: rate ? [[ttft, tpot, e2e]] : [], known: [] }],  // a bound can miss a limit, but never keep one
  };
}

const BOUNDS = DATA.bounds.flatMap((job) => DATA.loads.map((load, place) => boundPoint(job, load, job.loads[place])));
const exampleFirst = (bounds) => [...bounds].sort((a, b) => (b.hardware === USUAL.hardware) - (a.hardware === USUAL.hardware));

// Where loads are not what is compared, the bounds are those of one load: the highest that was run, or a usual one.
function withOneBoundLoad(points, { by, load }) {
  if (by === "load" || load !== ALL) return points;
  const run = new Set(points.filter((point) => !isBound(point)).map((point) => point.load));
  const chosen = DATA.loads.map(String).findLast((each) => run.has(each)) ?? USUAL.load;
  return points.filter((point) => !isBound(point) || point.load === chosen);
}

// Results for the same model and GPUs at the nearest lengths, for a choice that has only bounds.
function resultsNear(bounds) {
  const jobs = new Set(bounds.map((point) => `${point.model}\n${point.hardware}`));
  const alike = DATA.inference.filter((point) => jobs.has(`${point.model}\n${point.hardware}`));
  const nearest = lowest(alike, (point) => lengthsGap(bounds[0].lengths, point.lengths));
  return alike.filter((point) => point.lengths === nearest.lengths);
}
