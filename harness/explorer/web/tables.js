// The figures behind the charts, with their sources.

const runBadges = (run) => [badge(run.basis), run.trial.map((kind) => badge("warn", kind))];

// `range` gives a projection's band.
function metricColumn(metric, value, title, range) {
  const { unit } = METRICS.get(metric);
  const band = (row) => range && value(row) && bandText(row, range(row), unit);
  return { title: helpLink(metric, title), number: true, cell: (row) => [shown(value(row), unit), band(row) && el("small.band", band(row))] };
}

// A published row has a bar for each provider's price, but only one speed.
function onceEach(points, by) {
  if (by !== "system") return points;
  return [...groupBy(points, (point) => point.run).values()].map(([point]) =>
    (point.borrowed ? { ...point, label: point.label.replace(` · ${point.provider}`, ""), provider: "", borrowed: false, paid: null } : point));
}

function sourceTable(points, columns, { id, title } = { id: "sources", title: "Figures and sources" }) {
  const source = (point) => (isBound(point) ? [sourceOf(point), el("br"), point.rate && el("code", boundsCommand([point]))] : [
    el("a", { id: `${id}-${points.indexOf(point)}`, href: address("run", { id: point.run }) }, clipped(sourceOf(point), 140)),
    el("br"), el("small", present([
      notesOf(runOf(point)), point.repeats > 1 && `median of ${point.repeats} runs`, point.jobs > 1 && `fastest of ${point.jobs} configurations`,
    ]).join("; ")),
  ]);
  return el("section.box.stack.tight", { id }, el("h3", title), table([
    { title: "Result", cell: (point) => clipped(point.label, 120) },
    { title: "Basis", cell: (point) => [runBadges({ ...runOf(point), basis: point.basis }), warnings(point).map((flag) => badge("warn", flag))] },
    ...columns,
    { title: "Source", cell: (point) => el(".source", source(point)) },
  ], points, title));
}
