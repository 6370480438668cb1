// Elements are built from nodes and never from markup, so that whatever a name holds stays text.

function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  if (classes.length) node.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const byId = (id) => document.getElementById(id);
const button = (label, onclick, attributes) => el("button", { type: "button", onclick, ...attributes }, label);
const field = (title, control) => el(".field", el("label", { for: control.id }, title), control);
const badge = (kind, label = kind) => el(`span.badge.${kind}`, label);
const pairList = (pairs) => el("dl", pairs.map(([name, value]) => [el("dt", name), el("dd", value)]));
const distinct = (values) => [...new Set(values)];

function groupBy(things, keyOf) {
  const groups = new Map();
  for (const thing of things) {
    const key = keyOf(thing);
    if (groups.has(key)) groups.get(key).push(thing);
    else groups.set(key, [thing]);
  }
  return groups;
}

const highest = (things, score) => things.reduce((best, thing) => (score(thing) > score(best) ? thing : best), things[0]);
const lowest = (things, score) => highest(things, (thing) => -score(thing));

// A column is { title, cell(row), number? }, or has its own `head`.
function table(columns, rows, label) {
  const align = (column) => (column.number ? ".number" : "");
  const head = columns.map((column) => column.head ?? el(`th${align(column)}`, { scope: "col" }, column.title));
  const body = rows.map((row) => el("tr", columns.map((column) => el(`td${align(column)}`, column.cell(row)))));
  const grid = el("table", el("thead", el("tr", head)), el("tbody", body));
  return label ? el(".scroll", { tabindex: 0, role: "region", "aria-label": label }, grid) : grid;
}

function download(name, address) {
  el("a", { href: address, download: name }).click();
}

// A browser may refuse storage to a file, and then nothing is remembered.
const remembered = {
  get(key) {
    try { return JSON.parse(localStorage.getItem(`harness.${key}`)); } catch { return null; }
  },
  set(key, value) {
    try { localStorage.setItem(`harness.${key}`, JSON.stringify(value)); } catch { /* it holds for this visit */ }
  },
};
