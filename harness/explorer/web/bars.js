// A panel with a bar for each point, and the words that say where each comes from.

const MAX_BARS = 24;
const sameResult = (a, b) => !isBound(a) && a.run === b.run && a.gpus === b.gpus && a.provider === b.provider;
const boundText = (point, sign, text) => (isBound(point) && point.rate && text !== NONE ? `${sign} ${text}` : text);

// The user's own results and those that the conclusion names always show. Computed figures are the first to go.
function barsToDraw(points, named) {
  const pinned = (point) => isOwn(point) || named.some((other) => other === point || sameResult(other, point));
  const rest = points.filter((point) => !pinned(point)).sort((a, b) => isComputed(a) - isComputed(b));
  const dropped = new Set(rest.slice(Math.max(0, MAX_BARS - (points.length - rest.length))));
  return points.filter((point) => !dropped.has(point));
}

// As many curves as there are colours, chosen likewise, and the note for a chart that is cut.
function curvesToDraw(all) {
  const order = (curve) => (isOwn(curve[0]) ? 0 : 1 + isComputed(curve[0]));
  const curves = [...all].sort((a, b) => order(a) - order(b));
  const drawn = curves.filter((curve, place) => place < PALETTE.length || isOwn(curve[0]));
  return { curves: drawn, cut: drawn.length < all.length && `${drawn.length} of ${all.length} curves are drawn. The table and the CSV have all.` };
}

function priceNote(points) {
  const paid = present(points.map((point) => point.paid));
  const prices = distinct(paid.map((price) => `${hourly(price.usd)} a GPU-hour (${price.source})`));
  if (prices.length === 1 && paid.length === points.length) return { onePrice: true, note: `At ${prices[0]}.` };
  const notes = [paid.some((price) => !price.own && !price.typed) && "List prices are only indicative.", paid.some((price) => price.typed) && "Your prices were typed into this page."];
  return { onePrice: false, note: present(notes).join(" ") };
}

// `spec` has the panel's fields, and: unit, column, axis, value(point), named, and optionally range(point),
// mark(point), text(point), absent(point), scale, priced, limit, and missing: [why, command].
function barPanel(points, spec) {
  if (!spec.priced && points.every((point) => spec.value(point) == null)) return emptyPanel(spec, ...spec.missing);
  const scale = (value) => (value == null ? null : value * (spec.scale ?? 1));
  const { onePrice, note } = spec.priced ? priceNote(points) : {};
  const sign = METRICS.get(spec.metric).better === "higher" ? "≤" : "≥";
  const drawn = barsToDraw(points, spec.named);
  const bars = drawn.map((point) => {
    const [value, range] = [spec.value(point), spec.range?.(point)];
    const unknown = isComputed(point) ? (isBound(point) ? "No bound" : "Not projected") : point.basis === "published" ? "Not published" : "Not measured";
    const absent = point.why ?? (point.emulated ? "Emulated: only its loss counts" : spec.absent?.(point) ?? unknown);
    const band = spec.range && value != null && bandText(point, range, spec.unit);
    return {
      label: point.label, caption: present([captionOf(point, spec.priced && !onePrice), band]).join(", "), basis: point.basis, value: scale(value),
      range: range?.map(scale), mark: spec.mark?.(point), hover: [band, sourceLines(point, spec.priced)],
      text: value == null ? absent : boundText(point, sign, spec.text?.(point) ?? shown(value, spec.unit)),
    };
  });
  const ends = spec.range ? ["low", "high"].map((end, side) => [`${spec.column}_${end}`, (point) => spec.range(point)?.[side]]) : [];
  return panel({
    ...spec, points, about: present([spec.about, note]).join(" "), figure: barFigure(bars, { title: spec.axis, limit: spec.limit }),
    rows: () => pointRows(points, [[spec.column, spec.value], ...ends, ...(spec.columns ?? [])]),
    cut: drawn.length < points.length && `${drawn.length} of ${points.length} results are drawn. The table and the CSV have all.`,
  });
}

const bandText = (point, range, unit) => point.basis === "projected" && (range ? `band ${spanText(range, unit)}` : "no error band");

function captionOf(point, priced) {
  const kind = [point.basis, ...runOf(point).trial].join(", ") + (point.repeats > 1 ? `, ${point.repeats} runs` : "");
  const flagged = warnings(point).length ? ` ⚠ ${warnings(point).join(", ")}` : "";
  const price = priced && point.rate && point.paid && `${hourly(point.paid.usd)}/GPU-h`;
  if (!point.borrowed) return `${kind}${flagged}${price ? `, at ${price} (${point.paid.source})` : ""}`;
  const whose = point.paid.typed ? `your price for ${point.provider}` : point.paid.own ? `your sheet's price for ${point.provider}` : `${point.provider}'s list price`;
  return `${point.basis} throughput at ${whose}${price ? `, ${price}` : ""}${flagged}`;
}

function sourceOf(point) {
  const run = runOf(point);
  if (isBound(point)) return point.why ?? `harness plan's roofline, bound by ${point.boundBy}`;
  if (point.anchor) return `harness plan's curve, from the ${point.anchor.basis} figure at ${counted(point.anchor.gpus, "GPU")}`;
  return run.basis === "published" || isPlan(point) ? run.source : `${run.source}: ${run.label || run.id}`;
}

function sourceLines(point, priced) {
  return [captionOf(point, false), sourceOf(point), notesOf(runOf(point)), point.jobs > 1 && `the fastest of ${point.jobs} configurations`,
    priced && point.paid && `${hourly(point.paid.usd)} a GPU-hour: ${point.paid.source}`];
}

function pointRows(points, columns) {
  const facts = ["model", "hardware", "provider", "gpus", "precision", "version", "seq", "lengths", "load", "basis", "repeats"].filter((key) => key in points[0]);
  const all = [
    ["name", (point) => point.label], ...columns, ...facts.map((key) => [key, (point) => point[key]]),
    ["usd_per_gpu_hour", (point) => point.paid?.usd], ["price_source", (point) => point.paid?.source],
    ["flags", (point) => point.flags.join(" ")], ["note", (point) => captionOf(point, false)], ["source", sourceOf],
  ];
  return [all.map(([name]) => name), ...points.map((point) => all.map(([, value]) => value(point)))];
}

function costActions(points) {
  return { priced: true, onclick: () => openPrices(points), actions: button("Edit Cost", () => openPrices(points), { id: "edit-cost" }) };
}
