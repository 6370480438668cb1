// The AI Training tab.

const TRAINING = {
  points: DATA.training,
  facets: ["model", "gpus", "system", "precision", "version", "seq"],
  identity: ["model", "gpus", "system", "version", "precision", "seq"],
  evaluated: ["system", "precision", "version", "gpus"],
  single: ["model", "seq"],  // tokens of two models, or of two lengths, are not the same work
};
const GUIDES = [
  { by: "precision", title: "Why Precision Matters", about: "Speed, memory, cost and loss gap" },
  { by: "version", title: "Why Framework Version Matters", about: "Speed, loss and run-to-run spread" },
  { by: "gpus", title: "Why Cluster Size Matters", about: "Throughput, scaling efficiency and cost" },
];
const TOKEN_RULES = { unit: /t$/, least: 0.000001, most: 1e6 };

// A price that was typed for no provider gets a bar beside the providers'.
function atProviders(point, choice) {
  if (!takesAnyPrice(point)) return [point];
  const everyProvider = choice.by === "system";
  const wanted = providersOf(point.hardware).filter((provider) => everyProvider || choice.system === systemKey(point.hardware, provider));
  const alone = !wanted.length || (everyProvider && editedPrices.has(priceKey(point.hardware, "")));
  return [...(alone ? [{ ...point, everyProvider }] : []), ...wanted.map((provider) => ({ ...point, provider, everyProvider, borrowed: true }))];
}

function withProjections(point) {
  const larger = (point.larger ?? []).map(([gpus, rate, band]) => ({
    ...point, basis: "projected", anchor: point, gpus, rate, range: [rate * (1 - band), Math.min(rate * (1 + band), point.rate)],
    repeats: 1, jobs: 1, spread: null, memory: null, tokensPerJoule: null, mfu: null, loss: null, noLarger: null,
  }));
  return [point, ...larger];
}

function trainingComparison(chosen, choice, tokens, failures) {
  const priced = chosen.flatMap((point) => atProviders(point, choice));
  const { points, context } = labelled(choice.by === "gpus" ? priced.flatMap(withProjections) : priced, TRAINING.identity, choice.by);
  const budgeted = points.map((point) => withBudget(point, tokens, failures));
  if (choice.by === "system") budgeted.sort((a, b) => (a.days ?? 1e30) - (b.days ?? 1e30) || (a.usd ?? 1e30) - (b.usd ?? 1e30));
  return { points: budgeted, context };
}

function guideCard(guide, state, shared, tokens) {
  const { choice, points: chosen } = (guide.settled ??= settle(TRAINING, { by: guide.by }));
  const { points, context } = trainingComparison(chosen, choice, tokens, Boolean(shared.failures));
  return card({
    id: guide.by, title: guide.title, about: guide.about, finding: trainingFinding(points, guide.by, Boolean(shared.failures)).brief,
    context: [distinct(points.map((point) => point.basis)).map((basis) => badge(basis)), clipped(context, 160)],
    href: address("training", { ...choice, ...shared }), current: Object.entries(choice).every(([key, value]) => state[key] === value),
  });
}

// The form holds a draft, and the charts change when View Result is pressed. The history's entry keeps the draft.
function trainingForm(state, shared) {
  const draft = () => history.state?.draft ?? { wish: state, tokens: shared.tokens };
  const edit = (changes) => {
    history.replaceState({ ...history.state, draft: { ...draft(), ...changes } }, "");
    refill(byId("explore"), contents());
  };
  const contents = () => {
    const { wish, tokens, typed } = draft();
    const settled = settle(TRAINING, wish);
    return [
      el("h2", "Explore Results"),
      el(".fields", facetFields(TRAINING, settled, (key, value) => edit({ wish: changed(wish, settled.choice, key, value) })),
        numberField("Tokens to train (trillions)", { id: "tokens", value: tokens, text: typed, rules: TOKEN_RULES, onread: (value, text) => edit({ tokens: value, typed: text }) })),
      nearestNotice(settled, wish),
      el(".row", el("button.primary", { id: "view-result" }, "View Result"), el("small", { role: "status" }, history.state?.draft && "Press View Result to apply your changes.")),
    ];
  };
  const onsubmit = (event) => {
    event.preventDefault();
    go("training", { ...settle(TRAINING, draft().wish).choice, ...draft().wish, ...shared, tokens: draft().tokens });
    moveTo(byId("result"));
  };
  return el("form.box.stack.tight", { id: "explore", onsubmit }, contents());
}

function unprojectedSection(points, choice) {
  const sizes = DATA.unplanned.filter((gap) => fitsChoice(TRAINING, { ...gap, plan: -1 }, choice));
  const reasons = present([
    sizes.map((gap) => `${nameOf("precision", gap)} on ${figure(gap.gpus)} × ${nameOf("hardware", gap)}, from the recipe ${gap.recipe}: ${gap.why}`),
    choice.by === "gpus" && points.filter((point) => point.noLarger).map((point) => `More than ${point.label}: ${point.noLarger}.`),
    !sizes.length && !points.some((point) => isComputed(point) || isTrial(point)) && "No shipped recipe is for this choice. harness plan projects any job, and with --search finds a layout that fits.",
  ]);
  return choice.by !== "version" && reasons.length > 0 &&
    el("section.box.stack.tight", { id: "unprojected" }, el("h3", "Not projected"), distinct(reasons).map((reason) => el("p.note.muted", reason)));
}

function trainingView(state) {
  const settled = settle(TRAINING, state);
  const { choice } = settled;
  const shared = { tokens: amount(state.tokens, DATA.budget.tokens / 1e12, TOKEN_RULES.most), failures: state.failures === "1" ? "1" : null };
  const [tokens, failures] = [shared.tokens * 1e12, Boolean(shared.failures)];
  const { points, context } = trainingComparison(settled.points, choice, tokens, failures);
  const { text, named } = trainingFinding(points, choice.by, failures);
  const toggle = el("input", {
    id: "failures", type: "checkbox", role: "switch", checked: failures,
    onchange: () => go("training", { ...choice, ...state, failures: failures ? null : "1" }, { draft: history.state?.draft }),
  });
  return [
    el("", el("h1", "AI Training"), el("p.muted", "What a training run takes in time, money and energy, and what changes it.",
      " These charts are of pretraining. ", el("a", { id: "to-finetuning", href: address("runs", { workload: "finetune", source: "all" }) }, "Fine-tuning is under Runs"), ".")),
    el(".cards", GUIDES.map((guide) => guideCard(guide, state, shared, tokens))),
    trainingForm(state, shared),
    resultHeading(choice.by, context, points, el("label.switch", toggle, "Add time lost to failures")),
    trialNotice(points),
    el("p.finding", { id: "finding" }, text),
    panelGrid(trainingPanels(points, { by: choice.by, context, failures, named })),
    unprojectedSection(points, choice),
    differenceTable(points, choice.by),
    sourceTable(points, present([
      metricColumn("tokens_per_s_per_gpu", (point) => point.rate, undefined, (point) => point.range), metricColumn("mfu", (point) => point.mfu),
      points.some((point) => point.loss != null) && metricColumn("loss", (point) => point.loss),
      failures && metricColumn("goodput", (point) => point.goodput, "Projected goodput"),
      metricColumn("days_to_train", (point) => point.days, "Time", (point) => point.daysRange),
      metricColumn("cost_usd", (point) => point.usd, "Cost", (point) => point.usdRange),
    ])),
  ];
}
