// The embedded document. Look-ups by a name from a result go through a Map, which has no inherited keys.

const DATA = JSON.parse(byId("data").textContent);
const RUNS = new Map([...DATA.runs, ...DATA.plans].map((run) => [run.id, run]));
const SERIES = new Map(DATA.series);
const GOODPUT = new Map(DATA.goodput);
const PRESETS = new Map(DATA.presets);
const FLAGS = new Map(DATA.flags);
const PRECISIONS = new Map(DATA.precisions);
const HARDWARE = new Map(DATA.hardware);
const VERSION_ORDER = new Map(DATA.versions.map((version, place) => [version, place]));
const PRECISION_ORDER = new Map(DATA.precisions.map(([name], place) => [name, place]));
const METRICS = new Map(DATA.metrics.map(([key, title, unit, method, definition, better]) => [key, { key, title, unit, method, definition, better }]));
const OWN_RUNS = DATA.runs.filter((run) => run.basis !== "published");
const TRIAL_FLAGS = ["cpu", "emulated", "proxy", "smoke"];

const precisionTitle = (name) => PRECISIONS.get(name) ?? (name === UNSTATED ? "Precision not stated" : name);
const hardwareTitle = (name) => (name === UNSTATED ? "Unnamed hardware" : HARDWARE.get(name) ?? name);
const flagTitle = (name) => FLAGS.get(name) ?? name.replaceAll("_", " ");
const NOTHING = DATA.shared.push({}) - 1;
const NO_RUN = { source: "harness plan", trial: [], config: [], software: NOTHING, method: NOTHING };  // behind a bound
const runOf = (point) => RUNS.get(point.run) ?? NO_RUN;
const isBound = (point) => point.basis === "bound";
const isPlan = (point) => point.plan != null;  // of a shipped recipe
const isComputed = (point) => isBound(point) || isPlan(point) || Boolean(point.anchor);
const isOwn = (point) => point.basis === "measured" || point.basis === "imported";
const ownFirst = (points) => [...points.filter(isOwn), ...points.filter((point) => !isOwn(point))];
const trialKinds = (point) => runOf(point).trial.filter((kind) => kind !== "emulated").join();
const isTrial = (point) => Boolean(trialKinds(point));
const doubts = (point) => point.flags.filter((flag) => !TRIAL_FLAGS.includes(flag) && flag !== "precision_unspecified").map(flagTitle);

function flattened(section, prefix = "") {
  return Object.entries(section).flatMap(([key, value]) => {
    const nested = value && typeof value === "object" && !Array.isArray(value) && !prefix;
    return nested ? flattened(value, `${key}.`) : [[prefix + key, value]];
  });
}

const settingsOf = (run) => new Map(run.config.flatMap((place) => flattened(DATA.shared[place])));
const sourceWarning = (point) => notesOf(runOf(point)).match(/drops tokens|layout doubtful/)?.[0];
const warnings = (point) => present([doubts(point), sourceWarning(point)]);
const notesOf = (run) => (typeof DATA.shared[run.method].notes === "string" ? DATA.shared[run.method].notes : "");
