// Get Help. The methods are in this file too, so that they can be read offline.

function helpView(state) {
  const methods = byId("methods").content.cloneNode(true);
  const titles = new Map([...methods.querySelectorAll("section")].map((section) => [section.id, section.querySelector("h3").textContent]));
  const facts = { failures: failureAssumptions(), ...DATA.seriesLimits };
  for (const blank of methods.querySelectorAll("[data-fact]")) blank.textContent = facts[blank.dataset.fact];
  const metrics = [...METRICS.values()];
  const glossary = table([
    { title: "Metric", cell: (metric) => el("b", { id: `metric-${metric.key}` }, metric.title) },
    { title: "Definition", cell: (metric) => metric.definition },
    { title: "Method", cell: (metric) => link("help", { method: metric.method }, titles.get(`method-${metric.method}`)) },
  ], metrics);
  glossary.tBodies[0].rows[metrics.findIndex((metric) => metric.key === state.metric)]?.classList.add("picked");
  return [
    el("", el("h1", "Get Help"), el("p.muted", "What each figure means, and how it was found.")),
    el("section.box.stack.tight", el("h2", "Where a figure comes from"), pairList([
      [badge("measured"), "A run of the harness in your store. Solid bars."],
      [badge("imported"), "Read from another tool's file, which states only some settings. Dotted bars."],
      [badge("published"), "From a vendor's table, named beside it. It has throughput, and no provider, loss, memory, energy or latency. Hatched bars."],
      [badge("projected"), "Computed, not measured. Hollow bars and points, and dotted lines."],
      [badge("rehearsed"), "Run on the null GPU, where no kernel runs. It shows whether a job starts and fits, and is in no chart."],
      [["CPU", "smoke", "proxy"].map((kind) => badge("warn", kind)), "A trial: no GPU, a shrunken job, or a changed model. It is listed as a model of its own, and never competes with real runs."],
      [badge("warn", "emulated"), "The device lacks the format. Only the loss is compared."],
    ])),
    el("section.box.stack.tight", { id: "glossary" }, el("h2", "Metrics"), glossary),
    el("section.box.stack.prose", el("h2", "Methods"), methods),
    el("section.box.stack.tight", el("h2", "Audit flags"), el("p.note.muted", "A run's page says what was seen."), pairList(DATA.flags.map(([flag, advice]) => [el("code", flag), advice]))),
  ];
}
