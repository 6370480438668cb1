// The page of one run.

const ENDINGS = new Map([["oom", "ran out of memory"], ["failed", "failed"], ["interrupted", "was interrupted"]]);

function metricTile({ key, unit }, value) {
  if (Array.isArray(value)) return el(".tile", helpLink(key), el("b", value.map((end) => shown(end, unit)).join(" – ")));
  if (typeof value !== "object") return el(".tile", helpLink(key), el("b", shown(value, unit)));
  const middle = value.p50 == null ? "mean" : "p50";
  return el(".tile", helpLink(key), el("b", shown(value[middle], unit)), el("small", `${middle}; p99 ${shown(value.p99, unit)}`));
}

function repeatSection(run) {
  const section = (why, command) => el("section.box.stack.tight", { id: "repeat" }, el("h2", "Repeat this run"), el("p.note.muted", why), command && commandBox(command));
  const nodes = DATA.shared[run.system].hosts?.includes(",") ? " It spanned nodes, so start it under srun or torchrun." : "";
  if (run.workload === "bench") return section(`It tested the machine, and ran no model.${nodes}`, inStore("harness doctor --bench"));
  if (run.basis === "measured") return section(`The store keeps every setting. Add overrides to change one.${nodes}`, runCommand(run));
  if (run.basis === "rehearsed") return section("This was a rehearsal. On a GPU, this command measures the same job.", runCommand(run));
  if (run.noCommand) return section(`There is no command for it, since ${run.noCommand}`);
  if (DATA.plans.includes(run)) return section("This is a projection. This command measures the job.", runCommand(run));
  return section(`This result is ${run.basis}, and states only some settings. This is the harness's nearest job that fits in memory.`, runCommand(run));
}

function runView({ id }) {
  const run = RUNS.get(id);
  if (!run) return [el("h1", "No such run"), el("p", "This file does not hold that run. ", link("runs", {}, "See those that it does"), ".")];
  const shared = (name) => DATA.shared[run[name]];
  const findings = new Map(Object.entries(shared("findings")));
  const facts = (title, pairs, open = false) => pairs.length > 0 &&
    el("details.box", { open }, el("summary", title), pairList(pairs.map(([key, value]) => [key, clipped(settingText(value), 600)])));
  const filled = (pairs) => pairs.filter(([, value]) => value != null);
  const series = SERIES.get(id);
  const tilesOf = (ofProfile) => [...METRICS.values()].filter(({ key, method }) => key in run.metrics && ofProfile === Boolean(series?.profile && method === "profile"))
    .map((metric) => metricTile(metric, run.metrics[metric.key]));
  const tiles = tilesOf(false);
  const summary = [!run.trace && run.workload, run.finetune && clipped(run.finetune, 120), !run.trace && run.load && [nameOf("lengths", run), nameOf("load", run)], run.workload !== "bench" && !(run.trace && run.precision === UNSTATED) && precisionTitle(run.precision), run.gpus && `${figure(run.gpus)} × ${nameOf("system", run)}`, run.version, run.started && `${unbroken(startedText(run))} UTC`];
  return [
    el(".stack.tight", el("a", { id: "all-runs", href: lastList ?? address("runs", { source: run.basis === "published" ? "published" : null }), "data-return": true }, "← All runs"),
      el(".row", el("h1", run.workload === "bench" ? "System benchmark" : run.model), el("span", runBadges(run))),
      run.label && el("p", { id: "label" }, run.label),
      el("p.muted", present(summary).filter((part) => part !== UNSTATED).join(" · ")),
      el("p.note.muted", el("code", run.id), run.basis !== "measured" && ` · Source: ${run.source}`, notesOf(run) && ` (${notesOf(run)})`)),
    run.status !== "ok" && el(".notice", el("b", `This run ${ENDINGS.get(run.status) ?? `ended as ${run.status}`}, and is in no comparison.`), run.error && el("p", run.error)),
    run.basis === "rehearsed" && el(".notice", el("b", "This is a rehearsal, and is in no comparison."), el("p", "No kernel ran, so it has no speed, loss or power.")),
    tiles.length > 0 && el("section.box.tiles", { "aria-label": "Metrics" }, tiles),
    el("section.box.stack.tight", { id: "audit" }, el("h2", "Audit flags"),
      run.flags.length ? run.flags.map((flag) => el("p", badge("warn", clipped(flagTitle(flag), 40)), " ", findings.get(flag))) : el("p.muted", run.basis === "measured" ? "The audit raised no flag." : "No flag. The audit sees little of a run that it did not measure.")),
    series?.profile && profileSection(run, series.profile, tilesOf(true)),
    series && run.basis !== "rehearsed" && !run.trace && panelGrid(seriesPanels(run, series)),
    !series && !["published", "rehearsed", "projected"].includes(run.basis) && el(".notice",
      el("p", `To keep this file small, only the newest ${DATA.seriesLimits.runs} runs carry their charts. For this one's:`), commandBox(inStore("harness dashboard", run.id))),
    !run.trace && repeatSection(run),
    facts("System", filled([...flattened(shared("system")), ...flattened(shared("software"))]), true),
    facts("Not measured, and why", Object.entries(shared("missing")).map(([key, why]) => [METRICS.get(key).title, why])),
    facts("Method", filled(flattened(shared("method")))),
    facts("Settings", filled([...settingsOf(run), ...flattened(shared("extras"))])),
  ];
}
