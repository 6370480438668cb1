// Where a profiled step went: a stacked bar a rank, its figures, and the heaviest kernels.

const PART_COLORS = [0, 4, 2, 5, 1, 6].map(colorAt);  // compute is cool, communication and copies warm, and idle grey
const total = (values) => values.reduce((sum, value) => sum + value, 0);
const tenths = (share) => `${(Math.max(share, 0) * 100).toFixed(1)}%`;

// The unit that suits the whole, so that its parts can be read against each other.
function timesLike(whole) {
  const [size, unit] = [[1, "s"], [1e-3, "ms"]].find(([least]) => whole >= least) ?? [1e-6, "µs"];
  const digits = 1 + (whole < 100 * size) + (whole < 10 * size);
  return { size, unit, text: (seconds) => `${(Math.max(seconds, 0) / size).toFixed(digits)} ${unit}` };
}

function profileSection(run, profile, tiles) {
  const { step, prefill, ranks, rankCount } = profile;
  const mean = rankCount > 1 ? `The mean of ${figure(rankCount)} ranks.` : null;
  const source = profile.operators ? "These are a CPU's operators, not a GPU's kernels." : "From the GPU's kernels, over all streams.";
  const bars = (id, title, rows, cut) => panel({
    id, title, cut, metric: "step_breakdown_s", about: source, context: contextOf(run), figure: stackFigure(rows),
    rows: () => [["name", ...DATA.parts.map(([part]) => `${part}_s`)], ...rows.map(([name, own]) => [name, ...own])],
  });
  const cut = ranks.length < rankCount && `${ranks.length} of ${figure(rankCount)} ranks are drawn: those furthest from the median. The result's JSON has all.`;
  return el("section.stack", { id: "profile" }, el("h2", "Profile"),
    profile.notes.length > 0 && el(".notice", profile.notes.map((note) => el("p", `Take care: ${note}`))),
    tiles.length > 0 && el(".box.stack.tight", el(".tiles", tiles),
      profile.modelFlops && "gemm_tflops" in run.metrics && el("p.note.muted", "The GEMM rate is from the model's FLOP count.")),
    el(".panels",
      step && [bars("breakdown", `Where a ${step[0]} went`, ranks.length ? ranks : [step], cut), partsPanel("parts", step, mean, profile.phases)],
      prefill && [bars("prefill", `Where a ${prefill[0]} went`, [["prefill", prefill[1]]]), partsPanel("prefill-parts", prefill, mean, [])],
      step && profile.kernels.length > 0 && kernelsPanel(profile)),
    el("p.note.muted", "This ranks the likely causes of a slow run:"), commandBox(inStore("harness explain", run.id)));
}

function timeColumns(whole) {
  return [
    { title: "Time", number: true, cell: (row) => timesLike(whole).text(row.time) },
    { title: "Share", number: true, cell: (row) => tenths(row.time / whole) },
  ];
}

function partsPanel(id, [name, times], note, phases) {
  const whole = total(times);
  const parts = DATA.parts.map(([, title], place) => ({ title, time: times[place], color: PART_COLORS[place] }));
  const swatch = (color) => color && el("span.swatch", { style: `background: ${color}` });
  const grid = (title, rows) => table([{ title, cell: (row) => [swatch(row.color), capital(row.title)] }, ...timeColumns(whole)], rows);
  return el("section.box.panel.parts", { id }, el("h3", `A profiled ${name} takes ${timesLike(whole).text(whole)}`), note && el("p.note.muted", note),
    grid("Part", parts), phases.length > 0 && grid("Phase", phases.map(([title, time]) => ({ title, time }))));
}

function kernelsPanel({ kernels, operators, step: [step, times] }) {
  const title = `Heaviest ${operators ? "operators" : "kernels"}`;
  return el("section.box.panel.wide", { id: "kernels" }, el("h3", title), el("p.note.muted", `In one ${step}. They may overlap. Long names are shortened.`),
    table([
      { title: "Name", cell: (row) => el("code", row.name) },
      ...timeColumns(total(times)),
      { title: "Launches", number: true, cell: (row) => figure(row.launches) },
      { title: "Part", cell: (row) => row.part },
    ], kernels.map(([name, part, time, launches]) => ({ name, part, time, launches })), title));
}

// A row is [name, the parts' seconds].
function stackFigure(rows) {
  const { size, unit, text } = timesLike(Math.max(...rows.map(([, times]) => total(times))));
  const places = rows.map((_, place) => place);
  return (width) => {
    const data = DATA.parts.map(([, title], part) => ({
      type: "bar", orientation: "h", name: title, width: 0.72, marker: { color: PART_COLORS[part] }, y: places, x: rows.map(([, times]) => times[part] / size),
      hoverinfo: "text", hovertext: rows.map(([name, times]) => hoverText([`${name}: ${title}`, `${text(times[part])} (${tenths(times[part] / total(times))})`])),
    }));
    const legendPx = width < 460 ? 0 : legendHeight(data, width);  // on a phone the table's swatches are the legend
    return {
      data,
      layout: layout(rows.length * (rows.length > 8 ? 20 : 36) + 56 + legendPx, {
        barmode: "stack", showlegend: legendPx > 0, legend: { ...legendAbove(), traceorder: "normal", itemclick: false, itemdoubleclick: false },
        margin: { l: 76, r: 16, t: 12 + legendPx, b: 44 }, xaxis: axis(`Time (${unit})`),
        yaxis: axis(null, { tickvals: places, ticktext: rows.map(([name]) => `${plain(name)} `), range: [rows.length - 0.5, -0.5], showgrid: false, zeroline: false }),
      }),
    };
  };
}
