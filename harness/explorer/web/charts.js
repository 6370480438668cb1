// plotly figures. A figure is a function of the width, and is made again when that or the theme changes.

const FILLS = { measured: "", imported: ".", published: "/", projected: "", bound: "" };
const SYMBOLS = { measured: "circle", imported: "square", published: "diamond", projected: "triangle-up", bound: "triangle-down" };
const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c", "#b5a900"];
const colorAt = (place) => PALETTE[place % PALETTE.length];
const FONT = 'system-ui, "Segoe UI", Roboto, Arial, sans-serif';
const CHARACTER_PX = 6.3;
const LINE_PX = 15;
const tones = new Map();

function tone(name) {
  const key = `${document.documentElement.dataset.theme}.${name}`;
  if (!tones.has(key)) tones.set(key, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim());
  return tones.get(key);
}

function axis(title, more) {
  const heading = title ? { title: { text: plain(title), standoff: 8, font: { size: 12 } } } : {};
  return { ...heading, gridcolor: tone("line"), zerolinecolor: tone("line"), fixedrange: true, exponentformat: "B", ...more };
}

function layout(height, more) {
  return {
    height, paper_bgcolor: tone("surface"), plot_bgcolor: tone("surface"), dragmode: false, showlegend: false,
    font: { family: FONT, size: 12, color: tone("muted") }, hovermode: "closest", margin: { l: 58, r: 16, t: 12, b: 44 },
    hoverlabel: { bgcolor: tone("sunken"), bordercolor: tone("line"), align: "left", font: { family: FONT, color: tone("ink") } },
    ...more,
  };
}

const hoverText = (lines) => present(lines).flatMap((line) => wrapped(line, Math.min(90, innerWidth / 9), 4)).map(plain).join("<br>");
const rule = (x) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, layer: "below", line: { color: tone("muted"), width: 1, dash: "dash" } });

function barMarker(basis) {
  const color = tone(basis);
  if (basis === "projected" || basis === "bound") return { color: `${color}22`, line: { color, width: 1.5 } };
  return { color, pattern: { shape: FILLS[basis], bgcolor: color, fgcolor: tone("surface"), fgopacity: 0.55, size: 7, solidity: 0.2 } };
}

// Each bar has its name above it, which leaves a phone its whole width for the bars.
// A bar is { label, caption, basis, value, text, range?, mark?, hover }; one with no value shows only its text.
function barFigure(bars, { title, limit }) {
  return (width) => {
    const room = Math.floor((width - 12) / CHARACTER_PX);
    const name = (text) => `<b>${plain(text)}</b>`;
    const caption = (text) => `<span style="fill:${tone("muted")}">${plain(text)}</span>`;
    const oneLine = bars.every((bar) => bar.label.length * 1.1 + bar.caption.length + 2 <= room);
    const linesOf = (bar) => (oneLine ? [`${name(bar.label)}  ${caption(bar.caption)}`]
      : [...wrapped(bar.label, room / 1.1, 3).map(name), ...wrapped(bar.caption, room, 3).map(caption)]);
    const end = (bar) => Math.max(bar.value ?? 0, bar.range?.[1] ?? 0, bar.mark ?? 0);
    const longest = Math.max(...bars.map(end)) || 1;
    const textPx = Math.max(...bars.map((bar) => (bar.value == null ? 0 : bar.text.length))) * 7.2 + 16;
    const top = longest / Math.max(0.4, 1 - textPx / width);
    let heightPx = 0;  // the vertical axis counts pixels
    const placed = bars.map((bar) => {
      const lines = linesOf(bar);
      heightPx += 29 + LINE_PX * lines.length;
      return { ...bar, lines, y: heightPx - 14 };
    });
    const data = [...groupBy(placed.filter((bar) => bar.value != null), (bar) => bar.basis)].map(([basis, own]) => ({
      type: "bar", orientation: "h", name: basis, width: 17, marker: barMarker(basis),
      x: own.map((bar) => bar.value), y: own.map((bar) => bar.y),
      hoverinfo: "text", hovertext: own.map((bar) => hoverText([bar.label, bar.text, bar.hover])),
    }));
    const ranged = placed.filter((bar) => bar.range && bar.value != null);
    const marked = placed.filter((bar) => bar.mark);
    const overlay = (more) => data.push({ type: "scatter", hoverinfo: "skip", cliponaxis: false, ...more });
    if (ranged.length) {
      overlay({ mode: "lines", line: { color: tone("ink"), width: 1.5 }, x: ranged.flatMap((bar) => [...bar.range, null]), y: ranged.flatMap((bar) => [bar.y, bar.y, null]) });
    }
    if (marked.length) {
      overlay({ mode: "markers", marker: { symbol: "line-ns", size: 11, line: { color: tone("ink"), width: 2 } }, x: marked.map((bar) => bar.mark), y: marked.map((bar) => bar.y) });
    }
    const limited = limit <= longest;  // drawn beside each bar, so that it crosses no name
    if (limited) {
      overlay({ mode: "markers", marker: { symbol: "line-ns", size: 15, line: { color: PALETTE[5], width: 2 } }, x: placed.map(() => limit), y: placed.map((bar) => bar.y) });
    }
    const textStart = (bar) => (limited && end(bar) < limit && ((limit - end(bar)) / top) * width < textPx + 12 ? limit : end(bar));
    const texts = placed.flatMap((bar) => [
      ...bar.lines.map((line, place) => [0, bar.y - 4 - LINE_PX * (bar.lines.length - place), line]),
      [bar.value == null ? 0 : textStart(bar) + (top * 6) / width, bar.y, plain(bar.value == null ? clipped(bar.text, room) : bar.text)],
    ]);
    const [x, y, text] = [0, 1, 2].map((part) => texts.map((entry) => entry[part]));
    overlay({ mode: "text", textposition: "middle right", textfont: { color: tone("ink") }, x, y, text });
    return {
      data,
      layout: layout(heightPx + 50, {
        barmode: "overlay", margin: { l: 8, r: 12, t: 4, b: 46 },
        xaxis: axis(title, { visible: bars.some((bar) => bar.value != null), range: [0, top], showgrid: false, zeroline: false, showline: true, linecolor: tone("line"), ticks: "outside", tickcolor: tone("line"), nticks: 6 }),
        yaxis: { visible: false, fixedrange: true, range: [heightPx, 0] },
      }),
    };
  };
}

const legendAbove = () => ({ orientation: "h", x: 0, y: 1.02, yanchor: "bottom", font: { color: tone("ink") } });

function legendHeight(data, width) {
  const names = data.filter((trace) => trace.name && trace.showlegend !== false).map((trace) => trace.name.length * CHARACTER_PX + 50);
  const perRow = Math.max(1, Math.floor((width - 70) / Math.max(1, ...names)));
  return names.length ? Math.ceil(names.length / perRow) * 20 + 12 : 0;
}

// `traces` is a function too, since its colours follow the theme.
function lineFigure(traces, { x, y, xaxis, yaxis, more }) {
  return (width) => {
    const data = traces().map((trace) => ({
      type: "scatter", mode: "lines", ...trace, name: plain(clipped(trace.name ?? "", Math.floor(width / CHARACTER_PX) - 18)),
    }));
    const legendPx = legendHeight(data, width);
    return {
      data,
      layout: layout(290 + legendPx, {
        xaxis: axis(x, xaxis), yaxis: axis(y, yaxis), showlegend: legendPx > 0, margin: { l: 58, r: 20, t: 12 + legendPx, b: 44 },
        legend: legendAbove(), ...more?.(),
      }),
    };
  };
}
