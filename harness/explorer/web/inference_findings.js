// The conclusion of the inference tab: { text, named }, with the points that it names. A long one has a `brief`.

const mostServed = (points) => (points.some(perGpu) ? highest(points.filter(perGpu), perGpu) : highest(points, (point) => point.rate));

function servedText(point) {
  const rate = point.gpus ? `${figure(perGpu(point))} output tokens/s per GPU` : `${figure(point.rate)} output tokens/s`;
  const cost = usdPerMillion(point) ? `, at ${shown(usdPerMillion(point), "usd")} a million tokens` : "";
  return `${rate}${cost} (${[point.basis, ...warnings(point)].join(", ")})`;
}

function inferenceFinding(points, limits, choice) {
  const results = points.filter((point) => !isBound(point));
  if (!results.length) return boundsFinding(points);
  // Some loads of a curve may have strayed to other lengths, and they count all the same.
  const curves = [...groupBy(results, (point) => point.curve)].map(([curve, shown]) => (choice.load === ALL ? CURVES.get(curve) : shown));
  const all = labelled([...curves.flat(), ...points.filter(isBound)], INFERENCE.identity, choice.by).points.filter((point) => !isBound(point));
  const kept = present([...groupBy(all, (point) => point.curve).values()].map((curve) => highestKept(curve, limits)));
  if (!kept.length) return unkeptFinding(all, limits);
  const best = mostServed(kept);
  const roughly = isExact(best, limits) ? "" : " That is by its 99th percentiles, since this file lacks its requests.";
  const text = curves.length === 1 && all.length > 1
    ? `The highest ${best.swept} that ${KEEPING} is ${best.load}. It serves ${servedText(best)}.`
    : kept.length > 1
      ? `With each at ${choice.load === ALL ? "its highest" : "a"} load that ${KEEPING}, ${best.label} serves the most of the results: ${servedText(best)}.`
      : `${best.label} ${curves.length > 1 ? "is the only one known to keep" : "keeps"} the limits, and serves ${servedText(best)}.`;
  return { text: text + roughly, named: [best] };
}

function unkeptFinding(points, limits) {
  const unknown = points.filter((point) => keepsLimits(point, limits) === null);
  if (!unknown.length) return { text: `No ${distinct(points.map((point) => point.swept)).length > 1 ? "load" : points[0].swept} here ${KEEPING}.`, named: [] };
  const best = mostServed(unknown);
  const scope = unknown.length < points.length ? "Of those not known to miss the limits, " : "";
  const doubt = best.ttft ? "Too little of its latency is known to say that it keeps the limits." : "Its latency is not known.";
  return { text: `${scope}${best.label} serves ${unknown.length > 1 ? "the most of the results, " : ""}${servedText(best)}. ${doubt}`, named: [best] };
}

// As in `harness plan`, bounds name no winner.
function boundsFinding(points) {
  const [example] = exampleFirst(points.filter((point) => point.rate));
  if (!example) return { text: `This job cannot run: ${points[0].why}`, named: [] };
  const near = resultsNear([example]);
  const nearest = near.length > 0 && mostServed(labelled(near, INFERENCE.identity, "lengths").points);
  const brief = `${nameOf("hardware", example)} at concurrency ${example.load} serves at most ${figure(example.rate)} output tokens/s on ${counted(example.gpus, "GPU")}, ` +
    `with at least ${shown(example.ttft, "ms")} to the first token and ${shown(example.tpot, "ms")} a token. That is a bound: a real server is slower.`;
  const other = nearest && ` The nearest result is of another job (${["lengths", "precision", "load"].map((key) => nameOf(key, nearest)).join(" · ")}): ${servedText(nearest)}.`;
  return { brief, named: [example], text: `Nothing is measured or published for this choice${points.length > 1 ? ", and bounds name no winner" : ""}. ${brief}${other || ""}` };
}
