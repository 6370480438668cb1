// What points can be told apart by.

const ALL = "*";
const systemKey = (hardware, provider) => (provider ? `${hardware} @ ${provider}` : hardware);
const takesAnyPrice = (point) => point.basis === "published" || isPlan(point);
const logGap = (a, b) => Math.abs(Math.log(parseFloat(a) / parseFloat(b))) || (a === b ? 0 : 99);
const stated = (value) => (value == null ? UNSTATED : String(value));
// Traffic that is not plain has words in place of two lengths.
const sidesOf = (lengths) => /^(\d+)\/(\d+)$/.exec(lengths)?.slice(1) ?? [];
const lengthsGap = (a, b) => (a === b ? 0 : [0, 1].reduce((sum, side) => {
  const [x, y] = [a, b].map((lengths) => sidesOf(lengths)[side]);
  return sum + (x && y ? logGap(x, y) : 99);
}, 0));

// of(point) is its value, name(value) the text, rank(value) the order, and gap(a, b) how unlike two values are.
// option(value) is the text in a list, which starts as people would type it. beside(point, value) shows a point
// with a value that is not its own.
const FACETS = {
  model: { title: "Model", of: (point) => point.model, name: String },
  gpus: { title: "Number of GPUs", by: "GPU count", of: (point) => stated(point.gpus), name: (value) => (+value ? counted(+value, "GPU") : "GPU count not stated"), option: (value) => `${value} GPU${value === "1" ? "" : "s"}`, rank: Number, gap: logGap },
  system: {
    title: "Provider or system", of: (point) => systemKey(point.hardware, point.provider),
    name: (value) => value.replace(/^(.*?)(?: @ (.*))?$/s, (_, hardware, provider) => hardwareTitle(hardware) + (provider ? ` · ${provider}` : "")),
    // Published rows and plans name no provider, so each may be priced by any that lists its hardware.
    offers: (point) => [point.hardware, ...(takesAnyPrice(point) ? providersOf(point.hardware) : present([point.provider])).map((provider) => systemKey(point.hardware, provider))],
  },
  hardware: { title: "GPU type", of: (point) => point.hardware, name: hardwareTitle },
  provider: { title: "Provider", of: (point) => point.provider, name: String },
  version: { title: "Framework version", of: (point) => point.version, name: (value) => (value === UNSTATED ? "Version not stated" : value), rank: (value) => VERSION_ORDER.get(value), beside: isPlan },
  variant: { title: "Settings", of: (point) => point.variant, name: String },
  precision: {
    title: "Precision", of: (point) => point.precision, name: precisionTitle, rank: (value) => PRECISION_ORDER.get(value) ?? 99,
    beside: (point, value) => isBound(point) && value === "fp8" && point.precision === "fp8cs",
  },
  seq: { title: "Sequence length", of: (point) => stated(point.seq), name: (value) => (+value ? `${figure(+value)}-token sequences` : "Length not stated"), option: (value) => (+value ? `${value} tokens` : "Length not stated"), rank: Number, gap: logGap },
  lengths: {
    title: "Input / output length", of: (point) => point.lengths, gap: lengthsGap,
    name: (value) => (/^\d+\/\d+$/.test(value) ? value.replace(/(\d+)\/(\d+)/, (_, a, b) => `${figure(+a)} in / ${figure(+b)} out`) : value === UNSTATED ? "Lengths not stated" : capital(value)),
    option: (value) => present([
      value === UNSTATED ? "Lengths not stated" : sidesOf(value).length ? `${value.replace("/", " in / ")} out` : value, DATA.useCases.find((each) => each.lengths === value)?.title,
    ]).join(": "),
    rank: (value) => sidesOf(value).reduce((sum, side) => sum * 1e7 + Number(side), 0) || 1e15,
  },
  load: { title: "Concurrency", of: (point) => point.load, name: (value) => (+value ? `Concurrency ${value}` : value === UNSTATED ? "Load not stated" : capital(value)), option: capital, rank: (value) => parseFloat(value) + (+value ? 0 : 1e9), gap: logGap },
};

const offered = (key, point) => FACETS[key].offers?.(point) ?? [FACETS[key].of(point)];
const fits = (point, key, value) => value === ALL || offered(key, point).includes(value) || Boolean(FACETS[key].beside?.(point, value));
const nameOf = (key, point) => (key === "gpus" && point.why ? "" : key === "gpus" && point.hardware === "cpu" && point.gpus ? counted(point.gpus, "rank") : FACETS[key].name(FACETS[key].of(point)));
const COLLATOR = new Intl.Collator("en", { numeric: true });

function inOrder(key, a, b) {
  const rank = (value) => { const place = FACETS[key].rank?.(value); return Number.isFinite(place) ? place : 1e18; };
  return rank(a) - rank(b) || COLLATOR.compare(a, b);
}

// Points that differ in `by` alone. Only these may be set against each other in a finding.
function seriesOf(points, keys, by) {
  const others = keys.filter((key) => key !== by).map((key) => FACETS[key].of);
  return [...groupBy(points, (point) => `${others.map((of) => of(point)).join("\n")}\n${point.anchor?.basis ?? point.basis}`).values()];
}

// Real before trial, a result before a computed figure, a comparison before a lone figure, the user's before published,
// and then the most to compare.
function bestSeries(points, keys, by) {
  const scored = seriesOf(points, keys, by).map((series) => {
    const values = new Set(series.filter((point) => point.rate).flatMap((point) => (by === "system" ? offered(by, point).slice(-1) : FACETS[by].of(point)))).size;
    const [first] = series;
    const baseline = values > 1 && series.some((point) => point.precision === "bf16");
    const score = [!isTrial(first), !isComputed(first), values > 1, isOwn(first), by === "precision" && baseline, !notesOf(runOf(first))].reduce((sum, bit) => sum * 2 + bit, 0);
    const newer = Math.min(VERSION_ORDER.get(first.version), 999) * 1e3 + Math.log2(first.gpus ?? 1);
    return { series, score: score * 1e9 + (isBound(first) ? 0 : Math.min(values, 99)) * 1e6 + (isBound(first) ? series.some((point) => point.hardware === USUAL.hardware) : newer) };
  });
  return highest(scored, (entry) => entry.score)?.series ?? [];
}

// Sorts the points, names each by what sets it apart, and gives what they all share.
function labelled(points, keys, by) {
  const varies = (key) => points.some((point) => FACETS[key].of(point) !== FACETS[key].of(points[0]));
  const apart = [by, ...keys.filter((key) => key !== by && varies(key))];
  const named = points.map((point) => ({ ...point, paid: priceOf(point), label: present(apart.map((key) => nameOf(key, point))).join(" · ") }));
  named.sort((a, b) => apart.reduce((order, key) => order || inOrder(key, FACETS[key].of(a), FACETS[key].of(b)), 0));
  return { points: named, context: present(keys.filter((key) => !apart.includes(key)).map((key) => nameOf(key, points[0]))).join(" · ") };
}
