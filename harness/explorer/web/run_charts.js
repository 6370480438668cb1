// One run's figures over time.

const bucketTitle = (name) => capital(name.replaceAll("_", " ") || "other");
const contextOf = (run) => `${run.model} · ${[run.basis, ...run.trial].join(", ")} · ${run.id}`;

function seriesPanels(run, series) {
  const context = contextOf(run);
  const missing = new Map(Object.entries(DATA.shared[run.missing]));
  const chart = (spec, lines, why) => {
    if (!lines) return emptyPanel(spec, `Not recorded: ${why ?? "the run's folder has no such samples"}.`);
    const traces = () => lines.map(([rank, x, y], place) => ({
      x, y, name: lines.length > 1 ? `rank ${rank}` : "", mode: spec.mode ?? (x.length > 60 ? "lines" : "lines+markers"), marker: { size: spec.mode ? 7 : 5 }, cliponaxis: false,
      line: { color: lines.length > 1 ? PALETTE[place] : tone(run.basis), width: 1.8 }, hovertemplate: "%{x}: %{y:.4~g}<extra></extra>",
    }));
    const rows = () => [["rank", spec.x, spec.y], ...lines.flatMap(([rank, x, y]) => x.map((at, place) => [rank, at, y[place]]))];
    return panel({ ...spec, context, figure: lineFigure(traces, spec), rows });
  };
  const warmup = ["pretrain", "finetune"].includes(run.workload) && amount(settingsOf(run).get("train.warmup"), 0);
  const shade = () => ({ shapes: warmup && run.basis === "measured" ? [{ type: "rect", x0: 0.5, x1: warmup + 0.5, yref: "paper", y0: 0, y1: 1, fillcolor: tone("sunken"), layer: "below", line: { width: 0 } }] : [] });
  const ranks = run.gpus > DATA.seriesLimits.ranks ? `The first ${DATA.seriesLimits.ranks} ranks, over the measured window.` : "Over the measured window.";
  const zero = { rangemode: "tozero" };
  if (run.workload === "bench") {
    return (series.ranks ?? []).map(([metric, ...line]) => {
      const { title, unit } = METRICS.get(metric);
      const xaxis = { tickformat: "d", dtick: line[0].length > 12 ? undefined : 1 };
      return chart({ id: metric, title: `${title}, by Rank`, metric, x: "Rank", y: shown(1, unit).slice(2), xaxis, yaxis: zero, mode: "markers" }, [[null, ...line]]);
    });
  }
  const requests = metricOf(run, "requests_ok") > DATA.seriesLimits.points
    ? `The quickest and slowest of each stretch of finished requests, up to request ${figure(DATA.seriesLimits.requests)}.` : "Each finished request.";
  return [
    goodputPanels(run, series, context),
    run.workload === "inference" && LATENCIES.map((name, side) => chart(
      { id: `requests-${name}`, title: METRICS.get(`${name}_ms`).title, metric: `${name}_ms`, about: requests, x: "Request", y: "Milliseconds", yaxis: zero, mode: "markers" },
      series.requests && [[null, ...series.requests[side]]], "the run's folder has no requests")),
    run.workload !== "inference" && [
      chart({ id: "steps", title: "Step Time", metric: "step_time_s", about: warmup && run.basis === "measured" ? "The shaded warm-up is not measured." : null, x: "Step", y: "Seconds", yaxis: zero, more: shade }, series.steps && [[null, ...series.steps]]),
      chart({ id: "run-loss", title: "Loss", metric: "loss", x: "Step", y: "Loss" }, series.loss && [[null, ...series.loss]], "the result has no losses"),
    ],
    chart({ id: "power", title: "Power", metric: "power_w", about: ranks, x: "Seconds", y: "Watts", yaxis: zero }, series.power, missing.get("power_w")),
    chart({ id: "run-memory", title: "Memory in Use", metric: "nvml_memory_bytes", about: ranks, x: "Seconds", y: "GiB", yaxis: zero }, series.memory, missing.get("nvml_memory_bytes")),
  ];
}

function goodputPanels(run, { timeline, buckets, faults = [], outlook, spansLeftOut }, context) {
  const wall = metricOf(run, "wall_s");
  const ordered = buckets && [...buckets].sort((a, b) => b[1] - a[1]);
  const share = (time) => (wall ? ` (${UNITS.share(time / wall)})` : "");
  const bars = ordered?.map(([name, time]) => ({ label: bucketTitle(name), caption: "", basis: run.basis, value: time, text: shown(time, "s") + share(time) }));
  return [
    timeline && panel({
      id: "timeline", title: "Goodput Timeline", metric: "goodput", context, wide: true, figure: timelineFigure(timeline, faults), rows: () => [["bucket", "start_s", "end_s"], ...timeline],
      about: `Each second is in one lane. Dashed lines are faults.${spansLeftOut ? ` The ${figure(spansLeftOut)} shortest spans are left out; the buckets count them.` : ""}`,
    }),
    bars && panel({ id: "buckets", title: "Where the Time Went", metric: "wall_s", context, figure: barFigure(bars, { title: "Seconds" }), rows: () => [["bucket", "seconds"], ...ordered] }),
    outlook && el("section.box.panel", el(".row.apart", el("h3", helpLink("goodput", "Goodput of a Long Job")), badge("projected")),
      el("p.note.muted", "A short run's percentage only reflects the faults that were chosen. This holds its costs of a save and a recovery, and lets failures come at random."),
      table([
        { title: "GPUs", cell: (row) => figure(row[0]) },
        { title: "Best checkpoint interval", number: true, cell: (row) => shown(row[1], "s") },
        { title: "Goodput", number: true, cell: (row) => `${(row[2] * 100).toFixed(2)}%` },
      ], outlook)),
  ];
}

function timelineFigure(timeline, faults) {
  const lanes = distinct(["productive", ...timeline.map(([name]) => name)]);
  return () => ({
    data: [{
      type: "bar", orientation: "h", width: 0.7, base: timeline.map((span) => span[1]), x: timeline.map(([, start, end]) => end - start),
      y: timeline.map(([name]) => lanes.indexOf(name)), marker: { color: timeline.map(([name]) => (name === "productive" ? tone("measured") : PALETTE[5])) },
      hoverinfo: "text", hovertext: timeline.map(([name, start, end]) => hoverText([bucketTitle(name), `${shown(end - start, "s")}, from ${shown(start, "s")}`])),
    }],
    layout: layout(lanes.length * 26 + 72, {
      barmode: "overlay", margin: { l: 108, r: 16, t: 24, b: 44 }, xaxis: axis("Seconds from submission"), shapes: faults.slice(0, 60).map(([at]) => rule(at)),
      yaxis: axis(null, { tickvals: lanes.map((_, place) => place), ticktext: lanes.map((name) => `${plain(clipped(bucketTitle(name), 16))} `), range: [lanes.length - 0.5, -0.5], showgrid: false, zeroline: false }),
      annotations: faults.length > 8 ? [] : faults.map(([x, kind]) => ({ x, text: plain(clipped(kind, 16)), yref: "paper", y: 1, yanchor: "bottom", showarrow: false })),
    }),
  });
}
