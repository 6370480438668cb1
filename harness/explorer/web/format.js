// Numbers and names as text.

const NONE = "–";
const UNSTATED = "not stated";
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const figure = (value) => (Math.abs(value) >= 100 ? WHOLE : SMALL).format(value);
const counted = (value, noun) => `${figure(value)} ${noun}${figure(value) === "1" ? "" : "s"}`;

function scaled(value, steps) {
  const [size, unit] = steps.findLast(([least]) => value >= least) ?? steps[0];
  return `${figure(value / size)} ${unit}`;
}

function dollars(value) {
  if (value >= 1e6) return `$${(value / 1e6).toLocaleString("en-US", { maximumFractionDigits: 2, minimumFractionDigits: 2 })}M`;
  if (value >= 100) return `$${WHOLE.format(value)}`;
  return `$${value >= 1 ? value.toFixed(2) : value.toPrecision(3)}`;
}

const UNITS = {
  number: figure,
  compact: (value) => COMPACT.format(value),
  share: (value) => `${SMALL.format(value * 100)}%`,
  usd: dollars,
  days: (value) => (value >= 1 ? counted(value, "day") : counted(value * 24, "hour")),
  s: (value) => (value < 1 ? `${figure(value * 1e3)} ms` : scaled(value, [[1, "s"], [3600, "h"]])),
  ms: (value) => `${figure(value)} ms`,
  bytes: (value) => `${figure(value / 2 ** 30)} GiB`,
  w: (value) => `${figure(value)} W`,
  tflops: (value) => `${figure(value)} TFLOP/s`,
  gb_per_s: (value) => `${figure(value)} GB/s`,
  c: (value) => `${figure(value)} °C`,
  j: (value) => scaled(value, [[1, "J"], [1e3, "kJ"], [1e6, "MJ"]]),
  kwh: (value) => scaled(value, [[1, "kWh"], [1e3, "MWh"], [1e6, "GWh"]]),
};
const shown = (value, unit = "number") => (Number.isFinite(value) ? UNITS[unit](value) : NONE);
const hourly = (usd) => `$${usd.toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 4 })}`;
const times = (ratio) => `${ratio.toFixed(2)}×`;
const clipped = (text, length) => (text.length > length ? `${[...text].slice(0, length - 1).join("")}…` : text);
const unbroken = (text) => text.replace(/\d{4}-\d\d-\d\d/g, (date) => date.replaceAll("-", "\u2011"));
const spanText = (range, unit) => range.map((end) => shown(end, unit)).join(" to ");
const listed = (words) => new Intl.ListFormat("en-GB").format(words);
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const settingText = (value) => (value == null ? NONE : typeof value === "object" ? JSON.stringify(value) : String(value));

function wrapped(text, room, most) {
  const width = Math.max(Math.floor(room), 10);
  const lines = (text.match(new RegExp(`\\S.{0,${width - 1}}(?=\\s|$)|\\S{${width}}`, "gsu")) ?? []).map((line) => line.trim());
  return lines.length > most ? [...lines.slice(0, most - 1), clipped(lines.slice(most - 1).join(" "), width)] : lines;
}

// plotly reads tags and entities in any text that it draws, and TeX between dollar signs.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("$", "&#36;");

function csv(rows) {
  const cell = (value) => {
    if (typeof value === "number") return Number.isFinite(value) ? String(value) : "";
    const text = String(value ?? "");
    return `"${(/^(\s*[=+\-@]|[\t\r])/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;  // never a formula
  };
  return `\ufeff${rows.map((row) => row.map(cell).join(",")).join("\r\n")}\r\n`;
}
