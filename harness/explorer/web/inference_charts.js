// The charts of the inference tab.

function inferencePanels(points, everyLoad, { context, limits, named }) {
  const bars = (spec) => barPanel(points, { context, named, ...spec });
  const latency = (id, title) => {
    const limit = limits[LATENCIES.indexOf(id)] ?? Infinity;
    const tail = (point) => point[`${id}99`];
    const past = (point) => Math.max(point[id] ?? 0, tail(point) ?? 0) > limit;
    return bars({
      id, title, metric: `${id}_ms`, unit: "ms", axis: "Milliseconds", column: `${id}_ms_p50`, columns: [[`${id}_ms_p99`, tail]], limit, value: (point) => point[id], mark: tail,
      about: present([
        points.some(isOwn) && "A result's bar is the median, and the short tick the 99th percentile (p99).", points.some(isBound) && "A bound is the least possible.",
        limit < Infinity && (points.some(past) ? `A cross marks what is past the long tick, the limit of ${shown(limit, "ms")}.` : `The limit is ${shown(limit, "ms")}.`),
      ]).join(" "),
      text: (point) => `${figure(point[id])}${isBound(point) ? " ms" : ` (p99 ${shown(tail(point))})`}${past(point) ? " ✕" : ""}`,
      missing: ["None of these results gives it.", firstCommand(points)],
    });
  };
  return [
    latency("ttft", "Time to First Token"),
    latency("tpot", "Time per Output Token"),
    limits[2] && latency("e2e", "End-to-End Time"),
    bars(points.some(perGpu) ? {
      id: "served", title: "Throughput", metric: "output_tokens_per_s_per_gpu", about: "Output tokens only.", unit: "number", axis: "Output tokens/s per GPU", column: "output_tokens_per_s_per_gpu",
      value: perGpu, range: (point) => (point.gpus ? point.range?.map((rate) => rate / point.gpus) : null), absent: () => "The run does not state gpus",
    } : {
      id: "served", title: "Throughput", metric: "output_tokens_per_s", about: "Of the whole server. Set gpus=N for the rate per GPU and the cost.", unit: "number",
      axis: "Output tokens/s", column: "output_tokens_per_s", value: (point) => point.rate, range: (point) => point.range,
    }),
    bars({
      id: "token-cost", title: "Cost per Million Tokens", metric: "usd_per_million_tokens", unit: "usd", axis: "US dollars per million output tokens", column: "usd_per_million_tokens",
      about: "With the GPUs kept this busy.", value: usdPerMillion,
      absent: (point) => (point.gpus ? "No price yet: click to enter one" : "The run does not state gpus"), ...costActions(points),
    }),
    tradeOffPanel(everyLoad, limits, firstCommand(points)),
    bars({
      id: "token-energy", title: "Energy per Million Tokens", metric: "joules_per_million_tokens", about: "The GPUs alone.", unit: "j", axis: "Joules per million output tokens",
      column: "joules_per_million_tokens", value: (point) => point.joules,
      missing: energyAdvice(points),
    }),
  ];
}

// Bounds are drawn only where no result gives a curve.
function tradeOffPanel(everyLoad, limits, command) {
  const withPace = everyLoad.filter((point) => point.perUser);
  const paced = withPace.every(isBound) ? exampleFirst(withPace) : withPace.filter((point) => !isBound(point));
  const spec = { id: "trade-off", title: "Throughput against Per-User Speed", metric: "tokens_per_s_per_user" };
  if (!paced.length) return emptyPanel(spec, "It takes each user's speed, which none of these results gives. A sweep of the load draws the curve.", command);
  const sized = paced.some(perGpu);
  const rate = sized ? perGpu : (point) => point.rate;
  const { points: drawn, context } = labelled(paced.filter(rate), INFERENCE.identity, "load");
  const byCurve = groupBy(drawn, (point) => point.job ?? point.curve);
  const { curves, cut } = curvesToDraw(distinct(paced.map((point) => point.job ?? point.curve)).map((curve) => byCurve.get(curve)).filter(Boolean));
  const verdict = (point) => verdictText(point, limits);
  const traces = () => curves.map((curve, place) => ({
    name: [...curve[0].label.split(" · ").slice(1), captionOf({ ...curve[0], repeats: 1, flags: [] })].join(" · "),
    mode: "lines+markers+text", x: curve.map((point) => point.perUser), y: curve.map(rate), line: { color: colorAt(place), dash: isBound(curve[0]) ? "dot" : "solid" },
    marker: { size: 10, color: colorAt(place), line: { width: 2, color: colorAt(place) }, symbol: curve.map((point) => SYMBOLS[point.basis] + (keepsLimits(point, limits) ? "" : "-open")) },
    text: curve.map((point) => (curves.length > 3 ? "" : plain(point.load.replace(" requests/s", "/s").replace(/, at most (\d+).*/, " ≤$1")))), textposition: "top right", cliponaxis: false, hoverinfo: "text",
    hovertext: curve.map((point) => hoverText([point.label, `${figure(rate(point))} tokens/s, ${figure(point.perUser)} a user`, `Limits: ${verdict(point)}`, sourceLines(point)])),
  }));
  return panel({
    ...spec, context, cut, points: drawn, about: `Every load${isBound(drawn[0]) ? ", as bounds. A real server is slower" : ". Filled points keep the limits"}. The dashed line is ${shown(limits[1], "ms")} a token.`,
    figure: lineFigure(traces, {
      x: "Tokens/s per user", y: sized ? "Output tokens/s per GPU" : "Output tokens/s", xaxis: { rangemode: "tozero" }, yaxis: { rangemode: "tozero" },
      more: () => ({ shapes: [rule(1000 / limits[1])] }),
    }),
    rows: () => pointRows(drawn, [["tokens_per_s_per_user", (point) => point.perUser], ["output_tokens_per_s", (point) => point.rate], ["output_tokens_per_s_per_gpu", perGpu], ["limits", verdict]]),
  });
}
