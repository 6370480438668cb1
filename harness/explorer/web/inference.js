// The AI Inference tab. Changes apply at once.

const INFERENCE = {
  points: [...DATA.inference, ...BOUNDS],
  facets: ["model", "lengths", "precision", "hardware", "load"],
  identity: ["model", "lengths", "precision", "hardware", "gpus", "provider", "version", "variant", "load"],
  evaluated: ["hardware", "precision", "load", "model"],
  single: ["model", "lengths"],
  narrowed: ["hardware", "precision", "load"],  // these can be chosen even while they are compared
  defaults: { load: ALL },
};
const LIMIT_TITLES = ["Time to first token limit (ms)", "Time per output token limit (ms)", "End-to-end limit (ms)"];

function inferenceComparison({ points: chosen, choice }, state) {
  const { points, context } = labelled(withOneBoundLoad(chosen, choice), INFERENCE.identity, choice.by);
  const limits = limitsFor(points, state);
  return { points, context, limits, finding: inferenceFinding(points, limits, choice) };
}

function useCaseCard(useCase, state, shared) {
  if (!useCase.settled) {
    const real = DATA.inference.filter((point) => !isTrial(point));
    const nearest = lowest(real, (point) => lengthsGap(useCase.lengths, point.lengths) - isOwn(point) * 0.1);
    useCase.settled = settle(INFERENCE, { by: "hardware", model: nearest.model, lengths: useCase.lengths });
  }
  const { choice } = useCase.settled;
  const { context, finding } = inferenceComparison(useCase.settled, shared);
  return card({
    id: useCase.name, title: useCase.title, about: `${FACETS.lengths.name(useCase.lengths)} tokens`,
    finding: (choice.lengths === useCase.lengths ? "" : `At the nearest lengths with data, ${FACETS.lengths.name(choice.lengths)}: `) + (finding.brief ?? finding.text),
    context: clipped(context.replace(` · ${FACETS.lengths.name(choice.lengths)}`, ""), 160),
    href: address("inference", { ...choice, lengths: useCase.lengths, case: useCase.name, ...shared }), current: state.case === useCase.name,
  });
}

function limitFields(limits) {
  return LATENCIES.map((name, side) => numberField(LIMIT_TITLES[side], {
    id: name, value: limits[side], placeholder: name === "e2e" && NO_LIMIT, rules: { unit: /ms$/, least: 0.001, most: 1e9, optional: name === "e2e" },
    onread: (value) => go("inference", { ...currentRoute().state, [name]: value ?? NO_LIMIT }, { replace: true }),
  }));
}

// Where several sweeps are shown, what each would end with in the terminal.
function curveTable(points, limits, by) {
  const firsts = [...groupBy(points.filter((point) => CURVES.get(point.curve)?.length > 1), (point) => point.curve).values()].map(([first]) => first);
  if (firsts.length < 2) return null;
  const highestAt = (point, at) => (at ? highestKept(CURVES.get(point.curve), at)?.load ?? "None" : NONE);
  return el("section.box.stack.tight", { id: "curves" }, el("h3", `The highest load that ${KEEPING}`), table([
    { title: "Sweep", cell: (point) => clipped(point.label, 120) },
    { title: "With the limits above", number: true, cell: (point) => highestAt(point, limits) },
    { title: "With those that it ran with", number: true, cell: (point) => highestAt(point, ownLimits(point)) },
  ], labelled(firsts, INFERENCE.identity.filter((key) => key !== "load"), by === "load" ? "hardware" : by).points, "Highest loads"));
}

function inferenceTable(points, limits, heading) {
  const column = (metric, value, sign, title) => ({ ...metricColumn(metric, value, title), cell: (point) => boundText(point, sign, shown(value(point), METRICS.get(metric).unit)) });
  return sourceTable(points, [
    { title: "Limits", cell: (point) => el("span.whole", verdictText(point, limits)) },
    column("output_tokens_per_s", (point) => point.rate, "≤"), column("ttft_ms", (point) => point.ttft, "≥", "TTFT"),
    column("tpot_ms", (point) => point.tpot, "≥", "TPOT"), column("usd_per_million_tokens", usdPerMillion, "≥"),
  ], heading);
}

const nearTable = ({ points, context }, limits) =>
  inferenceTable(points.map((point) => ({ ...point, label: `${point.label} · ${context}` })), limits, { id: "near", title: "The nearest results" });

function inferenceView(state) {
  const settled = settle(INFERENCE, state);
  const { choice } = settled;
  const shared = Object.fromEntries(LATENCIES.map((name) => [name, state[name]]));
  const { points, context, limits, finding } = inferenceComparison(settled, state);
  const everyLoad = settle(INFERENCE, { ...choice, load: ALL }).points;
  const bounds = exampleFirst(points.filter((point) => isBound(point) && point.rate));
  const near = points.every(isBound) ? resultsNear(points) : [];
  const onchange = (key, value) => go("inference", { ...changed(state, choice, key, value), ...shared }, { replace: key === state.first });
  return [
    el("", el("h1", "AI Inference"), el("p.muted", "How fast a model answers, how many users it serves, and what a million tokens cost.")),
    el(".cards", DATA.useCases.map((useCase) => useCaseCard(useCase, state, shared))),
    el("section.box.stack.tight", el("h2", "Explore Results"), el(".fields", facetFields(INFERENCE, settled, onchange), limitFields(limits)), nearestNotice(settled, state)),
    resultHeading(choice.by, context, points),
    trialNotice(points),
    el("p.finding", { id: "finding" }, finding.text),
    bounds.length > 0 && el("section.box.stack.tight", { id: "measure" },
      el("p.note.muted", `A bound takes the GPU's quoted peaks, on the fewest GPUs that hold the load. It is no forecast. To measure the ${nameOf("hardware", bounds[0])}'s:`),
      commandBox(boundsCommand(bounds))),
    near.length > 0 && nearTable(labelled(near, INFERENCE.identity, "lengths"), limits),
    panelGrid(inferencePanels(points, everyLoad, { context, limits, named: finding.named })),
    curveTable(points, limits, choice.by),
    differenceTable(points, choice.by),
    inferenceTable(points, limits),
  ];
}
