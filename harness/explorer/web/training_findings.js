// The conclusion of the training tab: { text, named }, with the points that it names, and its first part as `brief`.

function caveats(pair, by) {
  const keys = differences(pair).map(([key]) => key).filter((key) => !(by === "gpus" && key === "train.global_batch") && !(by === "version" && key.startsWith("libraries.")));
  const [a, b] = pair.map((point) => point.range);
  return present([
    a && b && a[0] <= b[1] && b[0] <= a[1] && by !== "gpus" && "their repeats overlap",
    keys.some((key) => key !== "notes") ? "other settings differ too" : keys.length > 0 && "the source's notes on them differ",
  ]);
}

const outcome = (point) => shown(point.days, "days") + (point.usd ? ` and ${shown(point.usd, "usd")}` : "");
const budgetOf = (point) => `${UNITS.compact(point.tokens)} tokens`;

function trainingFinding(points, by, failures) {
  const timed = points.filter((point) => point.days);
  const results = timed.filter((point) => !isComputed(point));
  const plans = timed.filter(isPlan);
  const findings = present([results.length > 0 && resultsFinding(results, by), plans.length > 0 && plansFinding(plans, failures)]);
  if (!findings.length) findings.push({ text: "No result here has a speed that can be compared.", named: [] });
  const scope = results.length > 1 && results.length < timed.length ? "Leaving projections aside: " : "";
  return { brief: findings[0].text, text: scope + findings.map((finding) => finding.text).join(" "), named: findings.flatMap((finding) => finding.named) };
}

// Whatever a conclusion names, it gives the warnings on.
function resultsFinding(timed, by) {
  const series = bestSeries(timed, TRAINING.identity, by);
  const { claim, named } = by === "system" && timed.length > 1 ? systemClaim(timed)
    : series.length < 2 ? loneClaim(timed) : by === "gpus" ? scalingClaim(series) : speedClaim(series, timed, by);
  const reasons = by !== "system" && named.length === 2 ? caveats(named, by) : [];
  const doubted = distinct(named.flatMap(warnings));
  return { named, text: `${claim}${reasons.length ? `; ${listed(reasons)}` : ""}.${doubted.length ? ` Warning: ${listed(doubted)}.` : ""}` };
}

function systemClaim(timed) {
  const fastest = lowest(timed, (point) => point.days);
  const cheapest = lowest(timed.filter((point) => point.usd), (point) => point.usd);
  const [budget, named] = [budgetOf(fastest), present([fastest, cheapest])];
  const quick = `${fastest.borrowed ? hardwareTitle(fastest.hardware) : fastest.label} is the fastest, at ${shown(fastest.days, "days")} (${fastest.basis})`;
  const priced = timed.every((point) => point.usd) ? "" : " of those with a price";
  if (!cheapest) return { named, claim: `For ${budget}, ${quick}, and none has a price yet` };
  if (cheapest === fastest && !fastest.borrowed) return { named, claim: `For ${budget}, ${fastest.label} takes the least time and money${priced}: ${outcome(fastest)} (${fastest.basis})` };
  const time = timed.every((point) => point.days === fastest.days) ? `${budget} take ${shown(fastest.days, "days")} (${fastest.basis})` : `For ${budget}, ${quick}`;
  return { named, claim: `${time}, and ${cheapest.label} costs the least${priced}, at ${shown(cheapest.usd, "usd")}` };
}

function loneClaim(timed) {
  const fastest = lowest(timed, (point) => point.days);
  const rest = timed.length > 1 ? "the least time of these results, which differ in more than one thing" : "and no other result stands against it yet";
  return { named: [fastest], claim: `${fastest.label} takes ${outcome(fastest)} for ${budgetOf(fastest)} (${fastest.basis}), ${rest}` };
}

function scalingClaim(series) {
  const [small, large] = [lowest, highest].map((pick) => pick(series, (point) => point.gpus));
  const extra = large.usd / small.usd - 1;
  const change = Math.abs(extra) < 0.001 ? "the same" : `${Math.abs(extra * 100).toFixed(1)}% ${extra < 0 ? "less" : "more"}`;
  const cost = large.usd && large.paid.usd === small.paid?.usd ? ` and ${change} cost` : "";
  const days = `${budgetOf(small)} go from ${shown(small.days, "days")} to ${shown(large.days, "days")}`;
  return { named: [small, large], claim: `From ${figure(small.gpus)} to ${counted(large.gpus, "GPU")}, ${days}, at ${UNITS.share(large.rate / small.rate)} scaling efficiency${cost}` };
}

function speedClaim(series, timed, by) {
  const sound = series.filter((point) => !sourceWarning(point));
  const pool = sound.length > 1 ? sound : series;
  const base = (by === "precision" && pool.find((point) => point.precision === "bf16")) || lowest(pool, (point) => point.rate);
  const other = highest(pool.filter((point) => point !== base), (point) => point.rate);
  const speed = other.rate >= base.rate ? `trains ${times(other.rate / base.rate)} as fast as` : `is ${times(base.rate / other.rate)} slower than`;
  const scope = series.length < timed.length ? `Among the ${base.basis} results, ` : "";
  return { named: [base, other], claim: `${scope}${other.label} ${speed} ${base.label}: ${shown(other.days, "days")} against ${shown(base.days, "days")} for ${budgetOf(base)}` };
}

// As in a sweep of `harness plan`, one wins only if its band is clear of the others'. Python says which outruns which.
function plansFinding(priced, failures) {
  const plans = [...groupBy(priced, (point) => point.plan).values()].map((prices) => lowest(prices, (point) => point.usd ?? Infinity));
  const name = (point) => present(point.label.split(" · ").map((part) => part !== point.version && part)).join(" · ");
  const here = new Set(plans.map((point) => point.plan));
  const contenders = plans.filter((point) => !point.outrunBy[Number(failures)].some((other) => here.has(other)));
  const fastest = lowest(plans, (point) => point.days);
  const claim = `${plans.length > 1 ? `Of the projected recipes, ${name(fastest)} is the quickest, at` : "The shipped recipe is projected to take"} ${shown(fastest.days, "days")} ` +
    `(${bandText(fastest, fastest.daysRange, "days")})${fastest.usd ? ` and ${shown(fastest.usd, "usd")}` : ""} for ${budgetOf(fastest)}.`;
  const open = contenders.length === plans.length ? "them" : contenders.length > 3 ? `the quickest ${contenders.length}` : listed(contenders.map(name));
  const verdict = contenders.length === 1 ? " Its band is clear of the others'." : ` Only a run can name the winner: the error bands rule out none of ${open}.`;
  const costs = present(plans.map((point) => point.usd));
  const money = costs.length > 1 ? ` Their costs run from ${spanText([Math.min(...costs), Math.max(...costs)], "usd")}.` : "";
  return { named: [fastest], text: claim + (plans.length > 1 ? verdict + money : "") };
}
