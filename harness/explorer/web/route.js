// The view lives in the URL's fragment: #training?model=...&by=precision

function currentRoute() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { view, state: Object.fromEntries(new URLSearchParams(query)) };
}

function address(view, state = {}) {
  const query = new URLSearchParams(Object.entries(state).filter(([, value]) => value != null && value !== ""));
  return `#${view}${query.size ? `?${query}` : ""}`;
}

// Draws at once. Typing replaces the history's entry, so that Back does not undo it letter by letter.
// `draft` is what the training form holds and has not applied.
function go(view, state, { replace = false, draft } = {}) {
  const target = address(view, state);
  history[replace || target === location.hash ? "replaceState" : "pushState"]({ draft }, "", target);
  render();
}

const link = (view, state, ...children) => el("a", { href: address(view, state) }, ...children);
const helpLink = (metric, label = METRICS.get(metric).title) =>
  el("a", { href: address("help", { metric }), title: METRICS.get(metric).definition }, label);

function amount(text, fallback, most = 1e9) {
  const value = Number(text);
  return value > 0 && value <= most ? value : fallback;
}
