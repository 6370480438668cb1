// A chart with its heading and downloads. Plots outlive a change of filter, since plotly updates quicker than it builds.

const plots = new Map();
let undrawn = [];
let drawTimer = null;

function panel({ id, title, metric, about, context, points = [], figure, rows, onclick, actions, cut, wide }) {
  if (!plots.has(id)) plots.set(id, el(".plot", { id: `chart-${id}`, role: "img" }));
  const plot = Object.assign(plots.get(id), { figure, onclick: onclick ?? null });
  plot.classList.toggle("clickable", Boolean(onclick));
  plot.setAttribute("aria-label", `${title}. The CSV button gives its figures.`);
  const saveCsv = () => download(`${id}.csv`, URL.createObjectURL(new Blob([csv(rows())], { type: "text/csv" })));
  return el(`section.box.panel${wide ? ".wide" : ""}`, { id: `panel-${id}` },
    el(".row.apart", el("h3", metric ? helpLink(metric, title) : title), el(".actions", actions,
      button("PNG", () => savePng(id, figure, title, present([context, about, cut, credit(points)])), { id: `png-${id}`, "aria-label": `Download ${title} as PNG` }),
      button("CSV", saveCsv, { id: `csv-${id}`, "aria-label": `Download ${title} as CSV` }))),
    about && el("p.note.muted", unbroken(about)), plot, cut && el("p.note.muted", cut));
}

function emptyPanel({ id, title, metric }, why, command) {
  return el("section.box.panel.empty", { id: `panel-${id}` },
    el("h3", metric ? helpLink(metric, title) : title), el("p.note.muted", why), command && commandBox(command));
}

// Charts first, and after them what is still to be measured.
function panelGrid(sections) {
  const all = present(sections);
  return el(".panels", [false, true].map((empty) => all.filter((section) => section.classList.contains("empty") === empty)));
}

function credit(points) {
  const sources = distinct(points.map((point) => runOf(point).source));
  return sources.length > 0 && clipped(`Source: ${sources.join("; ")}`, 400);
}

// A picture travels without its page, so it carries its title and what it shows.
async function savePng(id, figure, title, notes) {
  const width = 960;
  const { data, layout: base } = figure(width - 40);
  const lines = notes.flatMap((note) => wrapped(note, 140, 9)).map(plain);
  const extra = 52 + 17 * lines.length;
  const text = [`<span style="font-size:17px"><b>${plain(title)}</b></span>`, ...lines].join("<br>");
  const heading = { text, xref: "paper", yref: "paper", x: 0, y: 1, xanchor: "left", yanchor: "top", yshift: base.margin.t + extra - 14, align: "left", showarrow: false, font: { color: tone("ink") } };
  const margin = { ...base.margin, t: base.margin.t + extra, l: base.margin.l + 20, r: base.margin.r + 20 };
  const framed = { ...base, margin, annotations: [...(base.annotations ?? []), heading] };
  download(`${id}.png`, await Plotly.toImage({ data, layout: framed }, { format: "png", width, height: base.height + extra, scale: 2 }));
}

// On a touch screen nothing else closes one, and it would go on showing its old figure.
function closeHovers() {
  for (const plot of plots.values()) if (plot.data) Plotly.Fx.unhover(plot);
}

// One chart a task, those on screen first, so that the page answers before all are drawn.
function drawCharts() {
  clearTimeout(drawTimer);
  closeHovers();
  undrawn = [...plots.values()].filter((plot) => plot.isConnected).map((plot) => ({ plot, width: plot.clientWidth }));
  for (const job of undrawn) {
    Object.assign(job, job.plot.figure(job.width));
    Object.assign(job.plot.style, { height: `${job.layout.height}px`, visibility: "hidden" });  // never old figures under a new title
  }
  const distance = ({ plot }) => Math.max(0, plot.getBoundingClientRect().top - innerHeight, -plot.getBoundingClientRect().bottom);
  undrawn.sort((a, b) => distance(a) - distance(b));
  byId("main").setAttribute("aria-busy", "true");
  drawNext();
}

function drawNext() {
  const job = undrawn.shift();
  if (job) {
    Plotly.react(job.plot, job.data, { ...job.layout, width: job.width }, { displayModeBar: false });
    job.plot.style.visibility = "";
  }
  if (undrawn.length) drawTimer = setTimeout(drawNext);
  else byId("main").setAttribute("aria-busy", "false");
}
