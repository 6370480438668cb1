// The table of runs.

const PAGE_ROWS = 50;
let lastList = null;  // the address that a run's page leads back to
const startedText = (run) => run.started.slice(0, 16).replace("T", " ");
const metricOf = (run, key) => (Number.isFinite(run.metrics[key]) ? run.metrics[key] : null);
const measuredColumn = (key, title, value = (run) => metricOf(run, key)) =>
  ({ key, title, value, number: true, ranked: true, lowFirst: METRICS.get(key).better === "lower", cell: (run) => shown(value(run), METRICS.get(key).unit) });

const runCell = (run) => [
  el("a", { id: `run-${encodeURIComponent(run.id)}`, href: address("run", { id: run.id }) }, clipped(run.model, 80)),
  el("small.line", clipped(run.label || run.version, 80)), el("small.phone.whole", startedText(run)), el("small.line.id", clipped(run.id, 100)),
];

// What tells this run from the others of its workload.
function workloadLines(run) {
  const known = (key, value, text) => value != null && text(shown(value, METRICS.get(key).unit));
  const ttft = run.metrics.ttft_ms;
  return present([
    run.workload === "inference" && [nameOf("lengths", run), nameOf("load", run)],
    run.finetune && clipped(run.finetune, 28),
    known("trained_tokens_per_s", metricOf(run, "trained_tokens_per_s"), (rate) => `${rate} trained tokens/s`),
    known("ttft_ms", ttft?.p50 ?? ttft?.mean, (time) => `TTFT ${time}`),
    known("output_tokens_per_s", metricOf(run, "output_tokens_per_s"), (rate) => `${rate} output tokens/s`),
    known("goodput", metricOf(run, "goodput"), (share) => `${share} goodput`),
    known("matmul_tflops", metricOf(run, "matmul_tflops"), (rate) => rate),
  ]);
}

function searchText(run) {
  const useCases = DATA.useCases.filter((each) => each.lengths === run.lengths).map((each) => `usecase=${each.name} ${each.title}`);
  const load = run.load && `infer.${+run.load ? "concurrency" : "rate"}=${run.load} ${run.lengths}`;
  return present([run.label, run.model, run.name && `model=${run.name}`, run.precision, run.hardware, run.provider, run.version, run.status, run.basis,
    run.verdict, run.workload, run.finetune && `fine-tuning finetune.method=${run.finetune}`, run.flags, run.flags.map(flagTitle), useCases, load]).join(" ").toLowerCase();
}

// A short number must stand whole, and not in an id, so that concurrency 1 finds neither 16 nor a date.
function searchTests(query) {
  return query.toLowerCase().replace(/\b(concurrency|rate)\s+(?=\d)/g, "$1=").split(/\s+/).map((word) => {
    const whole = /^([a-z.]+=)?\d[\d.]{0,3}$/.test(word) && new RegExp(`${word.includes("=") ? "" : "(?<![\\d.])"}${word.replaceAll(".", "\\.")}(?!\\d)`);
    return (run) => (whole ? whole.test(run.text) : run.text.includes(word) || run.id.toLowerCase().includes(word));
  });
}

function verdictCell(run) {
  const words = run.verdict?.replaceAll("_", " ") ?? NONE;
  const tone = { pass: "measured", fail: "warn", not_run: "warn" }[run.verdict];
  return [tone ? badge(tone, words) : el("small", words), run.share != null && el("small.line.whole", shown(run.share, "share"))];
}

const RUN_COLUMNS = [
  { key: "model", title: "Run", value: (run) => run.model, cell: (run) => runCell(run) },
  { key: "workload", title: "Workload", value: (run) => run.workload, cell: (run) => [clipped(run.workload, 30), workloadLines(run).map((line) => el("small.line.whole", line))] },
  { key: "started", title: "Started (UTC)", value: (run) => run.started || null, cell: (run) => (startedText(run) || NONE).split(" ").map((part) => el("span.line.whole", part)) },
  { key: "precision", title: "Precision", value: (run) => run.precision, cell: (run) => clipped(run.precision, 30) },
  { key: "hardware", title: "System", value: (run) => run.hardware, cell: (run) => clipped(nameOf("system", run), 50) },
  { key: "gpus", title: "GPUs", number: true, value: (run) => run.gpus, cell: (run) => shown(run.gpus) },
  measuredColumn("tokens_per_s_per_gpu", "Tokens/s per GPU", (run) => metricOf(run, "tokens_per_s_per_gpu") ?? metricOf(run, "output_tokens_per_s_per_gpu")),
  measuredColumn("mfu", "MFU"),
  measuredColumn("peak_memory_bytes", "Memory"),
  measuredColumn("power_w", "Power"),
  { key: "verdict", title: "Verdict", value: (run) => run.verdict ?? null, cell: verdictCell },
  {
    key: "basis", title: "Basis and flags", value: (run) => `${run.basis} ${run.status}`,
    cell: (run) => [runBadges(run), run.status !== "ok" && badge("warn", clipped(run.status, 20)), doubts(run).map((flag) => badge("warn", clipped(flag, 24)))],
  },
];

// Unknown values come last either way. By a metric, so do trials and failures: they never rank among real runs.
function sortedRuns(runs, column, descending) {
  const entries = runs.map((run) => {
    const value = column.value(run);
    return { run, value, tier: value == null ? 2 : Number(Boolean(column.ranked) && (run.trial.length > 0 || run.status !== "ok")) };
  });
  const compare = (a, b) => (a < b ? -1 : Number(a > b));
  return entries.sort((a, b) => a.tier - b.tier || compare(a.value, b.value) * (descending ? -1 : 1)).map((entry) => entry.run);
}

function runsView(state) {
  const sources = { own: OWN_RUNS, published: DATA.runs.filter((run) => run.basis === "published"), plans: DATA.plans, all: [...RUNS.values()] };
  const source = Object.hasOwn(sources, state.source) ? state.source : OWN_RUNS.length ? "own" : "published";
  const tests = searchTests(state.q ?? "");
  const matches = (run) => {
    run.text ??= searchText(run);
    return (!state.workload || run.workload === state.workload) && tests.every((test) => test(run));
  };
  const column = RUN_COLUMNS.find(({ key }) => key === state.sort) ?? RUN_COLUMNS[2];
  const descending = state.order !== "up";
  const runs = sortedRuns(sources[source].filter(matches), column, descending);
  const pages = Math.max(1, Math.ceil(runs.length / PAGE_ROWS));
  const page = Math.min(Math.ceil(amount(state.page, 1)), pages);
  const change = (changes, options) => go("runs", { ...state, page: null, ...changes }, options);
  const turnTo = (other) => { change({ page: other }); moveTo(byId("main").querySelector(".scroll")); };
  const head = (each) => el(each.number ? "th.number" : "th", { scope: "col", "aria-sort": each === column && (descending ? "descending" : "ascending") },
    button(each.title, () => change({ sort: each.key, order: (each === column ? descending : !each.number || each.lowFirst) ? "up" : "down" }), { id: `sort-${each.key}` }));
  lastList = address("runs", state);
  const workloads = distinct(sources.all.map((run) => run.workload)).filter(Boolean).sort().map((name) => [name, name]);
  return [
    el("", el("h1", "Runs"), el("p.muted", "Every result in this file. For inference, tokens are output tokens. For fine-tuning, they are those of whole packs.")),
    !OWN_RUNS.length && el(".notice", el("p", "This file has none of your runs, so the published results are listed. Measure one, and build the page again:"),
      commandBox(`${inStore("harness run")}\n${inStore("harness dashboard")}`)),
    DATA.skipped.length > 0 && el(".notice", `${counted(DATA.skipped.length, "result")} could not be read, such as ${DATA.skipped[0]}.`),
    el("section.box.stack",
      el(".fields",
        field("Search", el("input", { id: "q", type: "search", value: state.q, placeholder: "Model, use case, load, label, id…", oninput: (event) => change({ q: event.target.value }, { replace: true }) })),
        field("Show", select("source", [["own", "Your runs", !OWN_RUNS.length], ["published", "Published results"], ["plans", "Projected recipes"], ["all", "All"]], source, (value) => change({ source: value }))),
        field("Workload", select("workload", [["", "All"], ...workloads], state.workload ?? "", (value) => change({ workload: value })))),
      runs.length ? table(RUN_COLUMNS.map((each) => ({ ...each, head: head(each) })), runs.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS), "Runs")
        : el("p", "No run matches. ", link("runs", {}, "Clear the filters")),
      el(".row.apart", el("small", { id: "count", role: "status" }, `${counted(runs.length, "result")}, page ${page} of ${pages}`), el(".actions",
        button("Previous", () => turnTo(page - 1), { id: "previous", disabled: page === 1 }),
        button("Next", () => turnTo(page + 1), { id: "next", disabled: page === pages })))),
  ];
}
