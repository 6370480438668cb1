// Time, cost and energy of a token budget: the arithmetic of `harness plan`.

const LEAST_GOODPUT = 1e-6;

function withBudget(point, tokens, failures) {
  const goodput = failures ? GOODPUT.get(point.gpus) : 1;
  const days = (rate) => tokens / (rate * point.gpus) / 86400 / goodput;
  const usd = (rate) => days(rate) * 24 * point.gpus * point.paid.usd;
  if (!point.rate || goodput < LEAST_GOODPUT) return { ...point, tokens, goodput, endless: Boolean(point.rate) };
  const slowFirst = point.range && [...point.range].reverse();
  return {
    ...point, tokens, goodput, days: days(point.rate), daysRange: slowFirst?.map(days),
    usd: point.paid ? usd(point.rate) : null, usdRange: point.paid ? slowFirst?.map(usd) : null,
    kwh: point.tokensPerJoule ? tokens / point.tokensPerJoule / 3.6e6 / goodput : null,
  };
}

const usdPerMillion = (point) => (point.paid && point.gpus && point.rate ? ((point.gpus * point.paid.usd) / 3600 / point.rate) * 1e6 : null);
const perGpu = (point) => (point.gpus && point.rate ? point.rate / point.gpus : null);

function failureAssumptions() {
  const { gpu_hours_between_failures: hours, save_cost_s: save, recovery_cost_s: recovery } = DATA.budget;
  return `one failure in ${figure(hours)} GPU-hours, ${figure(save)} s a checkpoint and ${figure(recovery)} s a recovery`;
}
