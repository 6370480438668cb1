// The charts of the training tab: time and cost for every question, and then those of the question asked.

function trainingPanels(points, { by, context, failures, named }) {
  const bars = (spec, drawn = points) => barPanel(drawn, { context, named, ...spec });
  const ranged = distinct(points.filter((point) => point.range).map((point) => (point.basis === "projected" ? "a projection's error band" : "the repeats")));
  const lines = ranged.length ? ` A line spans ${ranged.join(", or ")}.` : "";
  const basis = `${UNITS.compact(points[0].tokens)} tokens, ${failures ? `with failures projected from ${failureAssumptions()}` : "with no time lost to failures"}.`;
  const endless = (point) => (point.endless ? "Never finishes at this rate of failures" : null);
  const budget = [["tokens", (point) => point.tokens], ["goodput", (point) => point.goodput]];
  const mostKwh = Math.max(...points.map((point) => point.kwh ?? 0));
  const time = bars({
    id: "time", title: "Total Time to Train", metric: "days_to_train", about: basis + lines, unit: "days", axis: "Days", column: "days_to_train", columns: budget,
    value: (point) => point.days, range: (point) => point.daysRange, absent: endless,
    missing: [points.some(endless) ? "At this rate of failures the job never finishes." : "An emulated format has no speed. Run it on a GPU that has the format.", null],
  });
  const cost = bars({
    id: "cost", title: "Total Cost to Train", metric: "cost_usd", unit: "usd", axis: "US dollars", column: "cost_usd", columns: budget,
    about: `GPU-hours alone, for ${UNITS.compact(points[0].tokens)} tokens${failures ? " with failures" : ""}.`,
    value: (point) => point.usd, range: (point) => point.usdRange, absent: (point) => endless(point) ?? "No price yet: click to enter one", ...costActions(points),
  });
  const energy = bars({
    id: "energy", title: "Total Energy to Train", metric: "energy_to_train", about: "The GPUs alone: no hosts, network or cooling.", unit: "kwh", column: "energy_kwh",
    axis: mostKwh >= 1e3 ? "MWh" : "kWh", scale: mostKwh >= 1e3 ? 1e-3 : 1, value: (point) => point.kwh, missing: energyAdvice(points),
  }, onceEach(points, by));
  const speed = () => bars({
    id: "speed", title: "Training Speed", metric: "tokens_per_s_per_gpu", unit: "number", axis: "Tokens/s per GPU", column: "tokens_per_s_per_gpu",
    value: (point) => point.rate, range: (point) => point.range, missing: ["An emulated format has no speed.", null],
  }, onceEach(points, by));
  const extra = {
    system: () => [speed(), energy],
    precision: () => [speed(), bars({
      id: "memory", title: "Peak Memory", metric: "peak_memory_bytes", unit: "bytes", axis: "GiB on the fullest rank", scale: 2 ** -30, column: "peak_memory_bytes",
      value: (point) => point.memory, missing: ["None of these results gives memory. Every run records it.", firstCommand(points)],
    }), lossPanel(points, by, bars), energy],
    version: () => [speed(), lossPanel(points, by, bars), bars({
      id: "spread", title: "Run-to-Run Spread", metric: "spread", unit: "share", axis: "Standard deviation of throughput, % of its mean", scale: 100, column: "spread",
      value: (point) => point.spread, absent: (point) => (isOwn(point) ? "One run: it takes repeats" : null),
      missing: ["The spread takes repeats of a job, under each version.", firstCommand(points, "repeats=3")],
    }), energy],
    gpus: () => [...scalingPanels(points, context), energy],
  };
  return [time, cost, ...extra[by]()];
}

function lossPanel(points, by, bars) {
  const gapOf = (point) => point[`${by}Gap`];
  const why = points.map((point) => gapOf(point)?.why).find(Boolean);
  const command = by === "version" ? firstCommand(points) : inStore(ownFirst(points).find((point) => point.pair)?.pair);
  const reason = why ? `There is no gap, since ${why}.` : points.some(isOwn) ? "It takes two runs with the same weights, data and batch." : "Only a run gives a loss.";
  return bars({
    id: "loss", title: "Loss Gap", metric: "loss_gap", unit: "share", axis: "Mean distance from the baseline's loss, %", scale: 100, column: "mean_loss_gap",
    about: "Over the steps of a short run. Rounding alone makes a small gap, and no short run proves that a long one converges.",
    value: (point) => gapOf(point)?.gap, text: (point) => `${shown(gapOf(point).gap, "share")} from ${clipped(FACETS[by].name(gapOf(point).against), 22)}`,
    absent: (point) => (gapOf(point)?.why ? capital(gapOf(point).why) : point.loss == null ? null : `Baseline: last loss ${figure(point.loss)}`),
    missing: [`${reason} Run the same job ${by === "version" ? "under each version" : "in each precision"}.`, command],
  }, points.map((point) => ({ ...point, emulated: false })));
}

function scalingPanels(points, context) {
  const all = seriesOf(points.filter((point) => point.rate), TRAINING.identity, "gpus");
  const { curves, cut } = curvesToDraw(all);
  const sized = all.flatMap((curve) => curve.map((point) => Object.assign(point, { efficiency: point.rate / curve[0].rate, smallest: curve[0].rate })));
  const ticks = distinct(curves.flat().map((point) => point.gpus));
  const xaxis = { type: "log", tickvals: ticks, ticktext: ticks.map(figure) };
  const bandOf = (point, value) => point.range?.map((rate) => (rate / point.rate) * value(point));
  const columns = (name, value) => [[name, value], ...["low", "high"].map((end, side) => [`${name}_${end}`, (point) => bandOf(point, value)?.[side]])];
  const traces = (value, unit, scale) => () => curves.flatMap((curve, place) => {
    const color = curves.length > 1 ? colorAt(place) : tone(curve[0].basis);
    const trace = (members, more) => ({
      mode: "lines+markers", x: members.map((point) => point.gpus), y: members.map((point) => value(point) * scale), hoverinfo: "text",
      hovertext: members.map((point) => hoverText([point.label, shown(value(point), unit), bandText(point, bandOf(point, value), unit), sourceLines(point)])), ...more,
    });
    const reach = (side) => (point) => (point.basis === "projected" && point.range ? Math.abs(bandOf(point, value)[side] - value(point)) * scale : 0);
    const real = curve.filter((point) => !isComputed(point));
    const ahead = present([real.at(-1), curve.filter(isComputed)]);
    const shade = curves.length > 1 ? color : tone("projected");
    const name = [...curve[0].label.split(" · ").slice(1), curve[0].basis].join(" · ");
    return present([
      ahead.some(isComputed) && trace(ahead, {
        name: real.length ? "projected, with its band" : name, showlegend: !real.length || curve === curves.find((other) => other.at(-1).anchor),
        legendrank: 2000, line: { color: shade, dash: "dot" },
        marker: { symbol: "circle-open", size: ahead.map((point) => (isComputed(point) ? 9 : 0)), color: shade, opacity: 1, line: { width: 2 } },
        error_y: { symmetric: false, array: ahead.map(reach(1)), arrayminus: ahead.map(reach(0)), color: shade, thickness: 1, width: 0 },
      }),
      real.length > 0 && trace(real, { name, line: { color }, marker: { symbol: SYMBOLS[curve[0].basis], size: 9, color } }),
    ]);
  });
  const total = (point) => point.rate * point.gpus;
  return sized.length ? [
    panel({
      id: "throughput", title: "Cluster Throughput", metric: "tokens_per_s", context, points, about: "Both axes are logarithmic, so perfect scaling is a straight line.", cut,
      figure: lineFigure(traces(total, "number", 1), { x: "GPUs", y: "Tokens/s", xaxis, yaxis: { type: "log", dtick: "D2", tickformat: "~s" } }), rows: () => pointRows(sized, columns("tokens_per_s", total)),
    }),
    panel({
      id: "efficiency", title: "Scaling Efficiency", metric: "efficiency", context, points, about: "Against the smallest size. Projections grow the batch with the cluster.", cut,
      figure: lineFigure(traces((point) => point.efficiency, "share", 100), { x: "GPUs", y: "% of the smallest size's rate per GPU", xaxis, yaxis: { rangemode: "tozero" } }),
      rows: () => pointRows(sized, columns("scaling_efficiency", (point) => point.efficiency)),
    }),
  ] : [];
}
